// The search, the filters, and the buttons that open and close the whole tree.

import { filtersOf } from "web/state/search.js";
import { selectedBranch, selecting } from "web/state/unfolding.js";
import { ANY_DEPTH, OPEN_DEPTH } from "web/state/view_state.js";
import { NONE } from "web/data/unpacker.js";
import { button } from "web/ui/controls.js";
import { fill, h } from "web/ui/dom.js";
import { counted, countText } from "web/ui/format.js";
import { statusIcon } from "web/ui/marks.js";

/** @import { Sheet } from "web/data/report.js" */
/** @import { Matches } from "web/state/search.js" */
/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */

export class SearchBar {
  #store;
  #filters;
  #chips = h("div", "chips");
  #count = h("span", { class: "note", role: "status" });
  /** @type {HTMLInputElement} */
  #input = h("input", {
    type: "search",
    placeholder: "Search this step's names and source lines",
    spellcheck: "false",
    "aria-label": "Search",
    oninput: () => this.#narrow({ query: this.#input.value }),
    onkeydown: (event) => event.key === "Enter" && this.#step(event.shiftKey ? -1 : 1),
  });
  #steppers = [
    button("↑", () => this.#step(-1), "Previous match"),
    button("↓", () => this.#step(1), "Next match"),
  ];
  /** @type {{sheet: Sheet, counts: number[], matches: Matches | null} | null} */
  #shown = null;

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    this.#filters = filtersOf(store.report);
    const expand = button("Expand all", () => store.change({ depth: ANY_DEPTH, toggled: [] }));
    const collapse = button("Collapse all", () => this.#collapse());
    const controls = h(
      "div",
      "controls",
      this.#input,
      this.#count,
      this.#steppers,
      expand,
      collapse,
    );
    this.element = h("div", "search-bar", controls, this.#chips);
  }

  focus() {
    this.#input.focus();
    this.#input.select();
  }

  clear() {
    if (this.#shown?.matches) this.#narrow({ query: "", filters: [] });
  }

  /** @param {State} state @param {Sheet} sheet @param {Matches | null} matches */
  show(state, sheet, matches) {
    const counts = this.#shown?.sheet === sheet ? this.#shown.counts : this.#countIn(sheet);
    this.#shown = { sheet, counts, matches };
    // The reader may have typed on since this state.
    if (this.#input.value !== this.#store.state.query) this.#input.value = this.#store.state.query;
    const total = matches?.branches.length ?? 0;
    const place = (matches?.branches.indexOf(selectedBranch(sheet.tree, state)) ?? NONE) + 1;
    this.#count.textContent = matches
      ? (place > 0 ? `${countText(place)} of ` : "") + counted(total, "match", "matches")
      : "";
    for (const stepper of this.#steppers) stepper.hidden = total === 0;
    fill(
      this.#chips,
      this.#filters.map(({ key, word, status }, at) => {
        const isOn = state.filters.includes(key);
        const filters = isOn
          ? state.filters.filter((other) => other !== key)
          : [...state.filters, key];
        return (isOn || counts[at] > 0) && h(
          "button",
          {
            class: "chip",
            "aria-label": `Filter: ${word}`,
            "aria-pressed": String(isOn),
            onclick: () => this.#narrow({ filters }),
          },
          status !== undefined && statusIcon(status),
          word,
          h("span", "count", countText(counts[at])),
        );
      }),
    );
  }

  /** @param {Sheet} sheet */
  #countIn({ outline }) {
    return this.#filters.map(({ keeps }) => {
      let count = 0;
      for (let row = 0; row < outline.size; row++) if (keeps(outline, row)) count++;
      return count;
    });
  }

  /** @param {Partial<State>} changes */
  #narrow(changes) {
    const { query, filters } = { ...this.#store.state, ...changes };
    const depth = query.trim() !== "" || filters.length > 0 ? ANY_DEPTH : OPEN_DEPTH;
    this.#store.change({ ...changes, depth, toggled: [] });
  }

  #collapse() {
    if (this.#shown === null) return;
    const { tree } = this.#shown.sheet;
    const selected = selectedBranch(tree, this.#store.state);
    const selection = selected === NONE
      ? {}
      : selecting(tree, tree.ancestors(selected)[1] ?? selected);
    this.#store.change({ depth: 1, toggled: [], ...selection });
  }

  /** @param {1 | -1} direction */
  #step(direction) {
    const branches = this.#shown?.matches?.branches;
    if (!this.#shown || !branches?.length) return;
    const { tree } = this.#shown.sheet;
    const selected = selectedBranch(tree, this.#store.state);
    const next = direction > 0
      ? branches.find((branch) => branch > selected) ?? branches[0]
      : branches.findLast((branch) => branch < selected) ?? branches[branches.length - 1];
    this.#store.change(selecting(tree, next));
  }
}
