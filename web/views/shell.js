// The bar at the top, the keys that work everywhere, and the switch between the views.

import { NONE } from "web/data/unpacker.js";
import { VIEWS } from "web/state/view_state.js";
import { button, copyButton, menu } from "web/ui/controls.js";
import { fill, h } from "web/ui/dom.js";
import { switchTheme } from "web/ui/theme.js";
import { hideTooltip } from "web/ui/tooltip.js";
import { helpDialog } from "web/views/help.js";
import { JobView } from "web/views/job.js";
import { ModelView } from "web/views/model.js";
import { Overview } from "web/views/overview.js";

/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */

export class Shell {
  #store;
  #model;
  /** @type {Record<string, {element: Element, show: (state: State, isEntering: boolean) => Promise<void>}>} */
  #views;
  #main = h("main");
  #tabs;
  #pickers;
  #counter = h("span", "counter");
  #help;
  #wantsSearch = false;

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    const { report } = store;
    this.#model = new ModelView(store);
    this.#views = { overview: new Overview(store), model: this.#model, job: new JobView(store) };
    this.#help = helpDialog(report);
    this.#tabs = Object.entries(VIEWS).map(([view, name]) =>
      button(name, () => store.go({ view }))
    );
    /** @param {string} name @param {"step" | "rank"} key @param {number[]} numbers */
    const picker = (name, key, numbers) => {
      const options = numbers.map((
        number,
      ) => /** @type {[string, string]} */ ([`${number}`, `${number}`]));
      const element = menu(name, options, "", (value) => store.go({ [key]: Number(value) }));
      element.hidden = numbers.length < 2;
      return { key, element };
    };
    this.#pickers = [
      picker("Step", "step", report.head.steps),
      picker("Rank", "rank", report.head.ranks),
    ];
    const bar = h(
      "header",
      "bar",
      h("span", "brand", "tensorprobe"),
      h("nav", "", this.#tabs),
      this.#pickers.map(({ element }) => element),
      report.findings.length > 0 && h(
        "div",
        "stepper",
        button("‹", () => this.#stepFinding(-1), "Previous finding"),
        this.#counter,
        button("›", () => this.#stepFinding(1), "Next finding"),
      ),
      copyButton("Copy link", () => store.link),
      button(h("span", "half-moon"), switchTheme, "Light or dark"),
      button("?", () => this.#help.showModal(), "Help"),
    );
    this.elements = [bar, this.#main, this.#help];
    addEventListener("keydown", (event) => this.#pressKey(event) && event.preventDefault());
  }

  /** @param {State} state */
  async show(state) {
    hideTooltip();
    const view = this.#views[state.view];
    for (const [at, key] of Object.keys(VIEWS).entries()) {
      this.#tabs[at].ariaCurrent = key === state.view ? "page" : null;
    }
    for (const { key, element } of this.#pickers) {
      /** @type {HTMLSelectElement} */ (element.lastChild).value = String(state[key]);
    }
    const { findings } = this.#store.report;
    this.#counter.textContent = `Finding ${
      findings[state.finding] ? state.finding + 1 : 1
    } of ${findings.length}`;
    const isEntering = !view.element.isConnected;
    if (isEntering) {
      fill(this.#main, view.element);
      scrollTo(0, 0);
    }
    await view.show(state, isEntering);
    if (this.#wantsSearch && view === this.#model) {
      this.#wantsSearch = false;
      this.#model.focusSearch();
    }
  }

  /** @param {1 | -1} direction */
  #stepFinding(direction) {
    const { state, report } = this.#store;
    // In the tree, a reader who has wandered off is first taken back.
    const [part, row] = report.findings[state.finding]?.places.at ?? [];
    const isAway = state.view === "model" && row !== NONE &&
      (report.partAt(state)?.index !== part || state.row !== row);
    this.#store.showFinding(state.finding + (isAway ? 0 : direction));
  }

  /** @param {KeyboardEvent} event */
  #pressKey(event) {
    const target = /** @type {Element} */ (event.target);
    if (
      event.ctrlKey || event.metaKey || event.altKey || this.#help.open || target.matches("select")
    ) return false;
    if (this.#store.state.view === "model" && this.#model.pressKey(event)) return true;
    if (target.matches("input")) return false;
    const view = Object.keys(VIEWS)[Number(event.key) - 1];
    if (view !== undefined) {
      this.#store.go({ view });
    } else if (event.key === "n" || event.key === "p") {
      this.#stepFinding(event.key === "n" ? 1 : -1);
    } else if (event.key === "/") {
      this.#wantsSearch = true;
      this.#store.go({ view: "model" });
    } else if (event.key === "?") {
      this.#help.showModal();
    } else {
      return false;
    }
    return true;
  }
}
