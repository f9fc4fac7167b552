"""The report's three views, in Chromium, on recordings of one small job."""

import inspect
import re
import shutil

import numpy as np
import pytest
import torch

import report_jobs
from recordings import compare, records, run
from report_jobs import BAD_STEP, STEPS, TAIL, WIDTH, a_nan, recorded, two_faults
from report_page import STATUSES, corners, number

FIRST, SECOND = "Function.Tanh.1.forward", "Functional.leaky_relu.0.forward"
TALL = 7000


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = tmp_path_factory.mktemp("job")
    for name, fault in (("golden", None), ("target", two_faults), ("nan", a_nan)):
        recorded(job / name, fault, task="tensor")
    assert compare(job / "target", job / "golden", job / "compared").status == 1
    assert run("find-nan", job / "nan", "-o", job / "searched").returncode == 1
    return job


def tensor(job, side, name, step=BAD_STEP):
    path = job / side / f"step{step}/rank0/dump_tensor_data/{name}.pt"
    return torch.load(path).double().numpy()


def true_error(job, name, step=BAD_STEP):
    target, golden = (tensor(job, side, name, step) for side in ("target", "golden"))
    return np.linalg.norm(target - golden) / max(np.linalg.norm(target), np.linalg.norm(golden))


def marked_line(mark):
    lines = inspect.getsource(report_jobs).splitlines()
    return next((at, line.strip()) for at, line in enumerate(lines, 1) if line.endswith(mark))


def test_the_first_screen_has_the_verdict_the_cause_and_its_source(job, open_report):
    report = open_report(job / "compared")
    assert report.heading() == f"The runs diverge in blocks.1, in step {BAD_STEP}."
    assert report.facts(report.section("Cause"))["Record"] == FIRST
    line, code = marked_line("The first line to blame.")
    frame = report.section("Source").get_by_role("listitem").first
    assert frame.text_content() == f"report_jobs.py:{line} in forward{code}"
    plot = report.page.locator(".order-plot").bounding_box()
    assert plot["y"] + plot["height"] <= 800


def test_the_plot_jumps_out_of_the_noise_at_the_cause(job, open_report):
    page = open_report(job / "compared").page
    noise = page.locator("path.noise").evaluate("band => band.getBBox().y")
    sound, differing = (corners(page.locator(f".points.{it}")) for it in ("pass", "differs"))
    [(x, y)] = corners(page.locator(".callout .head"))
    assert all(height > noise for _, height in sound)
    assert y < noise - 50
    assert sum(place < x for place, _ in sound) >= 15
    assert all(place > x - 5 and height < noise for place, height in differing)


def test_the_plot_zooms_and_opens_a_record(job, open_report):
    report = open_report(job / "compared")
    plot, head = report.page.locator(".order-plot"), report.page.locator(".callout .head")
    [(x, y)] = corners(head)
    plot.drag_to(
        plot, source_position={"x": x - 60, "y": 99}, target_position={"x": x + 60, "y": 99}
    )
    report.settle()
    assert len(corners(report.page.locator(".points.differs"))) < 12
    [(x, y)] = corners(head)
    assert report.tooltip(plot, x, y + 8)[:2] == [FIRST, "blocks.1"]
    report.click(plot, position={"x": x, "y": y + 8})
    assert report.heading() == FIRST


def test_the_map_of_a_tensor_shows_where_the_error_lies(job, open_report):
    report = open_report(job / "compared")
    target, golden = (tensor(job, side, f"{FIRST}.output.0") for side in ("target", "golden"))
    errors = np.abs(target - golden)
    worst = [int(at) for at in np.unravel_index(errors.argmax(), errors.shape)]
    assert f"is worst at {worst}" in report.section("Inside the tensor").text_content()
    chart = report.page.get_by_role("img", name="Map of the absolute error")
    box = chart.locator(".cells").evaluate(
        "it => (({x, width, height}) => [x, width, height])(it.getBBox())"
    )
    rows = errors.reshape(-1, WIDTH)
    for row, column in ((0, 0), (7, WIDTH - TAIL - 1), (7, WIDTH - TAIL), (29, WIDTH - 1)):
        x, y = box[0] + (column + 0.5) * box[1] / WIDTH, (row + 0.5) * box[2] / len(rows)
        size, _, place = report.tooltip(chart, x, y)
        assert number(size.split(": ")[1]) == pytest.approx(rows[row, column], rel=0.01)
        assert place == f"axis 2: {column}"
    darkest = corners(chart.locator(".shade-7"))
    assert min(x for x, _ in darkest) >= box[0] + box[1] * (1 - TAIL / WIDTH) - 1


def test_the_histogram_counts_the_values(job, open_report):
    report = open_report(job / "compared")
    sides = [tensor(job, side, f"{FIRST}.output.0") for side in ("target", "golden")]
    chart = report.page.get_by_role("img", name="Histogram of the values")
    bins = chart.locator(".bars.target").get_attribute("d").count("H")
    left, width = chart.locator(".bars.target").evaluate(
        "it => [it.getBBox().x, it.getBBox().width]"
    )
    span = np.min(sides), np.max(sides)
    counts = [np.histogram(side, bins, span)[0] for side in sides]
    for at in (0, bins // 2, bins - 2):
        shown = report.tooltip(chart, left + (at + 0.5) * width / bins, 60)[1:]
        assert shown == [f"target: {counts[0][at]}", f"golden: {counts[1][at]}"]


def test_the_tree_has_every_record_and_each_module_its_worst(job, open_report):
    report = open_report(job / "compared", "view=model", height=TALL)
    report.click("Expand all")
    lines = report.lines()
    assert sorted(filter(None, (it["name"] for it in lines))) == sorted(
        records(job / "target", BAD_STEP)
    )
    for at, line in enumerate(lines):
        end = next(
            (k for k in range(at + 1, len(lines)) if lines[k]["depth"] <= line["depth"]), None
        )
        assert line["status"] == max((it["status"] for it in lines[at:end]), key=STATUSES.index)

    report.click("Collapse all")
    model = next(line for line in report.lines() if line["target"] == "Model")
    assert (model["open"], model["status"]) == ("false", "cause")
    report.click(report.page.get_by_title(model["name"], exact=True).locator(".target .twisty"))
    inside = {it["target"]: it["status"] for it in report.lines() if it["depth"] == 2}
    assert [inside[f"blocks.{at}"] for at in range(3)] == ["pass", "cause", "differs"]


def test_micro_steps_recomputation_and_unmatched_records_are_marked(job, open_report):
    report = open_report(job / "compared", "view=model&depth=999", height=TALL)
    lines = report.lines()
    passes = [f"{way}, micro-step {at}" for at in (0, 1) for way in ("Forward", "Backward")]
    assert [line["target"] for line in lines if line["depth"] == 0] == [*passes, "Optimizer"]
    recomputed = [line["name"] for line in lines if "recomputed" in line["tags"]]
    assert recomputed == [f"Module.blocks.2.Block.forward.{at}" for at in (1, 3)]
    lone = [(it["target"], it["status"]) for it in lines if it["golden"] == "no counterpart"]
    assert lone == [("detach", "unmatched"), ("numpy", "unmatched")] * 2


def test_search_and_filters_narrow_the_tree(job, open_report):
    report = open_report(job / "compared", height=TALL)

    def matches():
        return report.page.locator(".line.match").evaluate_all("all => all.map(it => it.title)")

    report.press("/")
    report.page.keyboard.type("LEAKY_RELU. forward")
    report.settle()
    assert matches() == [SECOND, "Functional.leaky_relu.1.forward"]
    report.press("Enter", "Enter")
    assert report.heading() == "Functional.leaky_relu.1.forward"
    assert report.page.get_by_role("status").text_content() == "2 of 2 matches"
    report.search("second line to blame")
    assert {name.split(".")[1] for name in matches()} == {"leaky_relu", "abs", "__add__", "log"}
    report.click("Filter: cause")
    assert matches() == [SECOND, "Functional.leaky_relu.1.forward"]
    report.search("(")
    report.search("nothing is called so")
    assert report.page.get_by_role("status").text_content() == "0 matches"
    report.press("Escape")
    assert report.page.get_by_role("searchbox").input_value() == ""
    assert report.lines()[-1]["target"] != "leaky_relu" and not matches()


def test_the_keys_go_through_the_findings_and_the_tree(job, open_report):
    report = open_report(job / "compared")
    report.press("n")
    assert report.heading() == f"The runs also diverge in gate, in step {BAD_STEP}."
    report.press("2")
    assert report.heading() == SECOND
    report.click("Previous finding")
    assert report.heading() == FIRST
    for keys, name in (
        (["ArrowDown"], "Tensor.__add__.1.forward"),
        (["ArrowLeft"], "Module.blocks.1.Block.forward.0"),
        (["ArrowLeft", "j"], "Module.blocks.2.Block.forward.0"),
        (["ArrowRight", "ArrowRight"], "Module.blocks.2.norm.LayerNorm.forward.0"),
        (["End"], "Optimizer.head.bias.0.forward"),
        (["Home"], "Forward, micro-step 0"),
        (["n"], FIRST),
    ):
        report.press(*keys)
        assert report.heading() == name
        assert 0 < report.page.get_by_role("treeitem", selected=True).bounding_box()["y"] < 800
    report.press("?")
    assert report.page.get_by_role("dialog").is_visible()


def test_a_link_restores_the_view_in_a_copy_of_the_file(job, open_report, tmp_path):
    report = open_report(
        job / "compared", "view=model", permissions=["clipboard-read", "clipboard-write"]
    )
    report.choose("Step", 3)
    report.select("Functional.linear.2.forward")
    report.search("blocks.2 &=#")
    report.click("Filter: differs")
    report.click("Copy link")
    link = report.page.evaluate("navigator.clipboard.readText()")
    shutil.copy(job / "compared/report.html", tmp_path)
    again = open_report(tmp_path, link.partition("#")[2])
    assert again.heading() == "Functional.linear.2.forward"
    assert again.page.locator("main").inner_text() == report.page.locator("main").inner_text()
    assert again.page.get_by_role("searchbox").input_value() == "blocks.2 &=#"
    report.page.go_back()
    report.page.get_by_role("heading", name=FIRST).wait_for()


@pytest.mark.parametrize("view", ["overview", "model", "job", "constructor"])
@pytest.mark.parametrize(
    "rest",
    [
        "step=99",
        "row=9999&finding=-7&zoom=900.-4",
        "group=77777&row=x&metric=toString&module=%00&pairs=a",
    ],
)
def test_a_mangled_link_does_no_harm(job, open_report, view, rest):
    assert open_report(job / "compared", f"view={view}&{rest}").page.locator("main").inner_text()


def test_a_record_has_its_tensors_arguments_errors_and_stack(job, open_report):
    report = open_report(job / "compared", "view=model")
    report.press("n")
    assert ["kwargs.negative_slope", "0.3", "0.1"] in report.rows("Arguments")
    errors = report.facts(report.section("Error"))
    assert number(errors["Inherited"]) == 0
    assert number(errors["Introduced"]) == pytest.approx(
        true_error(job, f"{SECOND}.output.0"), rel=0.03
    )

    name = "Tensor.__mul__.0.forward"
    report.select(name)
    for title, slots in (("Inputs", ["input.0", "input.1"]), ("Outputs", ["output.0"])):
        for side in ("target", "golden"):
            for slot, row in zip(slots, report.rows(title, f"tr.{side}"), strict=True):
                x = tensor(job, side, f"{name}.{slot}")
                expected = [x.max(), x.min(), x.mean(), np.linalg.norm(x)]
                assert list(map(number, row[1:])) == pytest.approx(expected, rel=1e-3)
    inherited = max(true_error(job, f"{name}.input.{at}") for at in (0, 1))
    errors = report.facts(report.section("Error"))
    assert number(errors["Inherited"]) == pytest.approx(inherited, rel=0.03)
    assert number(errors["Introduced"]) == pytest.approx(
        true_error(job, f"{name}.output.0") - inherited, rel=0.03
    )
    stack = report.section("Stack")
    assert "return self.head(y * self.gate(x))" in stack.text_content()
    assert "_call_impl" not in stack.text_content()
    report.click(stack.get_by_role("button", name="of the framework"))
    assert "_call_impl" in stack.text_content()


def test_the_dataflow_is_followed_by_clicks(job, open_report):
    report = open_report(job / "compared", "view=model")

    def nodes(side):
        return report.page.get_by_role("group", name=side).get_by_role("button")

    def names(side):
        return sorted(nodes(side).evaluate_all("all => all.map(it => it.title.split('\\n')[0])"))

    assert names("Producers") == ["Functional.linear.1.forward"]
    report.click(nodes("Consumers").filter(has_text="__add__"))
    assert report.heading() == "Tensor.__add__.1.forward"
    assert names("Producers") == [FIRST, "Tensor.__add__.0.forward"]
    first, recomputed = (f"Functional.layer_norm.{at}.forward" for at in (2, 3))
    assert names("Consumers") == [first, recomputed, "Tensor.__add__.2.forward"]
    report.click("Tensor.__add__.1.backward")
    assert "Function.Tanh.1.backward" in names("Consumers")


def test_a_module_is_followed_over_the_steps(job, open_report):
    report = open_report(job / "compared", "view=model")
    report.click("over the steps")
    assert report.page.get_by_role("combobox", name="Module").input_value() == "blocks.1"
    report.choose("Module", "gate")
    name = "Module.gate.Gate.forward.0.output.0"
    norms, errors = (
        report.page.get_by_role("img", name=it, exact=True) for it in ("Norm", "Relative error")
    )
    assert len(corners(norms.locator(".target .dots"))) == STEPS
    for step, (x, y) in enumerate(corners(norms.locator(".target .dots"))):
        title, *figures = report.tooltip(norms, x, y)
        assert title == f"step {step}"
        for side, text in (figure.split(": ") for figure in figures):
            assert number(text) == pytest.approx(
                np.linalg.norm(tensor(job, side, name, step)), rel=1e-3
            )
    shown = report.tooltip(errors, *corners(errors.locator(".target .dots"))[-1])[1]
    assert number(shown.split(": ")[1]) == pytest.approx(true_error(job, name, STEPS - 1), rel=0.03)
    report.choose("Module", "(top level)")
    report.choose("Tensor", "loss")
    assert report.page.locator("figcaption").all_text_contents() == ["Relative error", "Value"]


def test_find_nan_shows_the_birth_its_way_and_the_levels(job, open_report):
    report = open_report(job / "searched", height=TALL)
    assert report.heading() == f"NaN is born in gate, in step {BAD_STEP}."
    count = np.isnan(tensor(job, "nan", "Tensor.log.0.forward.output.0")).sum()
    assert f"Not drawn: {count} NaN" in report.section("Inside the tensor").text_content()
    assert report.rows("Its way to the loss")[-1][0] == "Tensor.mean.0.forward"
    report.click("Tensor.__mul__.0.forward")
    report.click("Expand all")
    tags = {line["name"]: line["tags"] for line in report.lines()}
    assert tags["Tensor.abs.0.forward"] == []
    assert tags["Tensor.log.0.forward"] == tags["Module.gate.Gate.forward.0"] == ["NaN born"]
    assert tags["Tensor.__mul__.0.forward"] == ["NaN passes"]


def test_report_reads_on_past_a_nan(job, open_report, tmp_path):
    assert "the search had ended" in open_report(
        job / "searched", "view=model&step=3"
    ).page.inner_text("main")
    done = run("report", job / "nan", "-o", tmp_path)
    assert (done.returncode, [path.name for path in tmp_path.iterdir()]) == (0, ["report.html"])
    report = open_report(tmp_path, "view=model&step=3")
    assert report.lines()[0]["target"] == "Forward, micro-step 0"
    assert report.lines()[0]["golden"] is None


def test_a_pass_and_an_open_question_are_told_apart(job, open_report, tmp_path):
    compare(job / "target/step0", job / "golden/step0", tmp_path / "same")
    assert open_report(tmp_path / "same").heading().startswith("The runs agree")
    shutil.copytree(job / "golden", tmp_path / "cut")
    (tmp_path / "cut/step1/rank0/dump.json").write_text("{")
    assert compare(tmp_path / "cut", job / "golden", tmp_path / "open").status == 2
    assert run("report", tmp_path / "cut", "-o", tmp_path / "alone").returncode == 2
    for folder in ("open", "alone"):
        report = open_report(tmp_path / folder)
        assert report.heading().startswith("Inconclusive")
        assert "step1/rank0/dump.json" in report.section("What could not be checked").text_content()
        report.press("3")
        assert len(corners(report.page.locator(".cells .nothing"))) == 1


COLOURS = (
    """(names) => names.map((name) => getComputedStyle(document.body).getPropertyValue(name))"""
)
# Machado, Oliveira and Fernandes (2009): protanopia, deuteranopia and tritanopia, in linear RGB.
VISIONS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]


def linear_colours(page, names):
    texts = page.evaluate(COLOURS, [f"--{name}" for name in names.split()])
    rgb = np.array([[int(pair, 16) for pair in re.findall("..", it[1:])] for it in texts]) / 255
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def least_contrast(page, fronts, backs):
    a, b = (linear_colours(page, it) @ [0.2126, 0.7152, 0.0722] + 0.05 for it in (fronts, backs))
    return np.exp(np.abs(np.log(np.divide.outer(a, b)))).min()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_theme_is_legible_with_any_colour_vision(job, open_report, theme):
    report = open_report(job / "compared", color_scheme=theme)
    page = report.page
    assert (linear_colours(page, "page").mean() > 0.5) == (theme == "light")
    assert (
        least_contrast(page, "text soft accent cause", "page card chosen cause-tint differs-tint")
        >= 4.5
    )
    assert least_contrast(page, "pass differs cause unmatched unchecked", "card") >= 3
    for vision in VISIONS:
        seen = np.clip(linear_colours(page, "pass differs cause") @ np.transpose(vision), 0, 1) ** (
            1 / 2.2
        )
        assert min(np.linalg.norm(seen[at] - seen[at - 1]) for at in range(3)) > 0.25
    for key in "123":
        report.press(key)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    report.click("Light or dark")
    assert (linear_colours(page, "page").mean() > 0.5) == (theme == "dark")
