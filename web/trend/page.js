// The bar at the top, the keys, and the order of the sections.

import { differenceSection, gradientSection, seriesSection } from "web/trend/curves.js";
import { ALL } from "web/trend/data.js";
import { aboutSection, findingsSection, problemsSection, verdict } from "web/trend/findings.js";
import { histogramSection, layersSection, ranksSection } from "web/trend/maps.js";
import { kindText } from "web/trend/words.js";
import { button, copyButton, menu } from "web/ui/controls.js";
import { fill, h } from "web/ui/dom.js";
import { keysAndMarks } from "web/ui/help_dialog.js";
import { switchTheme } from "web/ui/theme.js";
import { hideTooltip } from "web/ui/tooltip.js";

/** @import { Store } from "web/trend/store.js" */

const KEYS = [
  ["n p", "Next and previous finding"],
  ["j k", "Next and previous series"],
  ["→ ←", "Next and previous step"],
  ["+ -", "Show fewer or more steps around the chosen one"],
  ["/", "Filter the series by name"],
  ["?", "This help"],
];

export class Page {
  #store;
  #bar = h("header", "bar");
  #main = h("main", "page trend");
  #search;
  #help = keysAndMarks(KEYS, "Marks", [
    [h("span", "icon cause"), "On a map, a finding. On a curve, NaN or Inf."],
    [
      h("span", "swatch target"),
      "A band spans the micro-steps, ranks and steps that share a point.",
    ],
  ]);

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    /** @type {HTMLInputElement} */
    const search = h("input", {
      type: "search",
      placeholder: "Filter by name",
      "aria-label": "Filter by name",
      oninput: () => store.change({ filter: search.value }),
    });
    this.#search = search;
    this.elements = [this.#bar, this.#main, this.#help];
    addEventListener("keydown", (event) => this.#pressKey(event) && event.preventDefault());
  }

  #controls() {
    const store = this.#store;
    const { trend, state } = store;
    /** @param {string} label @param {"kind" | "figure"} key @param {string[]} words @param {(word: string) => string} text */
    const choice = (label, key, words, text) =>
      menu(
        label,
        words.map((word) => [word, text(word)]),
        state[key],
        (word) => store.change({ [key]: word }),
      );
    return [
      choice("Kind", "kind", trend.kinds, kindText),
      choice("Figure", "figure", trend.figuresOf(state.kind), String),
      trend.ranks.length > 1 && menu(
        "Rank",
        [ALL, ...trend.ranks].map((rank) => [String(rank), rank === ALL ? "all" : String(rank)]),
        String(state.rank),
        (rank) => store.change({ rank: Number(rank) }),
      ),
      h(
        "div",
        "stepper",
        h("span", "absent", `Zoom at step ${state.step}`),
        button("−", () => store.change({ zoom: state.zoom - 1 }), "Show more steps"),
        button("+", () => store.change({ zoom: state.zoom + 1 }), "Show fewer steps"),
      ),
    ];
  }

  /** @param {Element} search */
  async #charts(search) {
    const store = this.#store;
    const cards = [
      store.trend.findings.length > 1 && findingsSection(store),
      await seriesSection(store),
      await differenceSection(store),
      await gradientSection(store),
    ];
    return [
      h("div", "cards", cards),
      await layersSection(store, search),
      await ranksSection(store),
      await histogramSection(store),
    ];
  }

  async show() {
    const store = this.#store;
    const { trend, state } = store;
    const hasCharts = trend.kinds.length > 0;
    // The search box moves to the new sections only when they are ready, so that no key is lost.
    const place = h("span");
    const charts = hasCharts ? await this.#charts(place) : [];
    const isTyping = document.activeElement === this.#search;
    place.replaceWith(this.#search);
    hideTooltip();
    if (this.#search.value !== store.state.filter) this.#search.value = store.state.filter;
    fill(
      this.#bar,
      h("span", "brand", "tensorprobe"),
      h("div", "controls choices", hasCharts && this.#controls()),
      trend.findings.length > 1 && h(
        "div",
        "stepper",
        button("‹", () => store.showFinding(state.finding - 1), "Previous finding"),
        h("span", "counter", `Finding ${state.finding + 1} of ${trend.findings.length}`),
        button("›", () => store.showFinding(state.finding + 1), "Next finding"),
      ),
      copyButton("Copy link", () => store.link),
      button(h("span", "half-moon"), switchTheme, "Light or dark"),
      button("?", () => this.#help.showModal(), "Help"),
    );
    fill(this.#main, verdict(store), problemsSection(trend), charts, aboutSection(trend));
    if (isTyping) this.#search.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event */
  #pressKey(event) {
    const store = this.#store;
    const { finding, zoom } = store.state;
    const target = /** @type {Element} */ (event.target);
    if (event.key === "Escape" && target === this.#search) this.#search.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || this.#help.open) return false;
    /** @type {Record<string, () => void>} */
    const moves = {
      n: () => store.showFinding(finding + 1),
      p: () => store.showFinding(finding - 1),
      j: () => store.moveSeries(1),
      k: () => store.moveSeries(-1),
      ArrowRight: () => store.moveStep(1),
      ArrowLeft: () => store.moveStep(-1),
      "+": () => store.change({ zoom: zoom + 1 }),
      "=": () => store.change({ zoom: zoom + 1 }),
      "-": () => store.change({ zoom: zoom - 1 }),
      "/": () => this.#search.focus(),
      "?": () => this.#help.showModal(),
    };
    if (target.matches("select, input") || !Object.hasOwn(moves, event.key)) return false;
    moves[event.key]();
    return true;
  }
}
