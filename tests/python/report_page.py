"""Drives report.html as a reader would."""

import re

from chromium import DRAWN, WINDOW

STATUSES = ["pass", "ignored", "unchecked", "unmatched", "differs", "cause"]

READ_LINES = """() => [...document.querySelectorAll("[role=treeitem]")].map((line) => ({
  name: line.title,
  classes: [...line.classList],
  depth: line.ariaLevel - 1,
  open: line.ariaExpanded,
  target: line.querySelector(".target :is(.main, .gap)").textContent,
  golden: line.querySelector(".golden :is(.main, .gap)")?.textContent,
  tags: [...line.querySelectorAll(".tag")].map((tag) => tag.textContent),
  figure: line.querySelector(".figure").textContent,
}))"""
# Charts are drawn once they have a width.
NEXT_FRAME = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def number(text):
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def corners(path):
    """Where each shape of an SVG path begins."""
    starts = re.findall(r"M([-\d.e]+) ([-\d.e]+)", path.get_attribute("d"))
    return [(float(x), float(y)) for x, y in starts]


class Report:
    def __init__(self, browser, path, fragment, height=WINDOW["height"], **options):
        self.page = page = browser.new_page(viewport=WINDOW | {"height": height}, **options)
        self.troubles = troubles = []
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda it: it.is_navigation_request() or troubles.append(it.url[:99]))
        page.goto(f"{path.as_uri()}#{fragment}")
        self.record = page.get_by_role("complementary", name="Record")
        self.settle()

    def settle(self):
        self.page.wait_for_selector(DRAWN, state="attached")
        self.page.evaluate(NEXT_FRAME)

    def section(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def heading(self):
        return self.page.get_by_role("heading", level=1).text_content()

    def click(self, target, **options):
        if isinstance(target, str):
            target = self.page.get_by_role("button", name=target, exact=True)
        target.click(**options)
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def choose(self, menu, option):
        self.page.get_by_role("combobox", name=menu, exact=True).select_option(label=str(option))
        self.settle()

    def search(self, words):
        self.page.get_by_role("searchbox").fill(words)
        self.settle()

    def select(self, name):
        self.search(name)
        self.click(self.page.get_by_title(name, exact=True))

    def lines(self):
        """Those of the tree that are drawn. A tall window has them all."""
        lines = self.page.evaluate(READ_LINES)
        for line in lines:
            line["status"] = next(word for word in line.pop("classes") if word in STATUSES)
        return lines

    def rows(self, title, selector="tr"):
        cells = "rows => rows.map((row) => [...row.children].map((cell) => cell.textContent))"
        return self.section(title).locator(selector).evaluate_all(cells)

    def facts(self, scope):
        names, values = (scope.locator(tag).all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def tooltip(self, chart, x, y):
        chart.hover(position={"x": x, "y": y})
        return self.page.get_by_role("tooltip").locator("div").all_text_contents()
