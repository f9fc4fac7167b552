// The model tree beside the selected record.

import { NONE } from "web/data/unpacker.js";
import { findPartners, isUnmatched, parsePairs } from "web/state/pairs.js";
import { findMatches } from "web/state/search.js";
import { Unfolding } from "web/state/unfolding.js";
import { note } from "web/ui/controls.js";
import { fill, h } from "web/ui/dom.js";
import { absenceNote } from "web/views/absence.js";
import { groupView } from "web/views/group.js";
import { pairsBar } from "web/views/pairing.js";
import { recordView } from "web/views/record.js";
import { SearchBar } from "web/views/search_bar.js";
import { TreePane } from "web/views/tree_pane.js";

/** @import { Sheet } from "web/data/report.js" */
/** @import { Matches } from "web/state/search.js" */
/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */

export class ModelView {
  element = h("div", "model");
  #store;
  #search;
  #tree;
  #pairs = h("div");
  #record = h("aside", { class: "record", "aria-label": "Record" });
  #left;
  /** @type {{key: string, matches: Matches | null, partners: Map<number, number>}} */
  #found = { key: "", matches: null, partners: new Map() };
  #shownRecord = "";
  /** The unmatched row that was selected last: of the golden run, and of the target. */
  #lastUnmatched = [NONE, NONE];

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    this.#search = new SearchBar(store);
    this.#tree = new TreePane(store);
    this.#left = h("div", "tree-side", this.#search.element, this.#tree.element, this.#pairs);
  }

  focusSearch() {
    this.#search.focus();
  }

  /** Returns whether it has used the key. @param {KeyboardEvent} event */
  pressKey(event) {
    const target = /** @type {Element} */ (event.target);
    if (event.key === "Escape") {
      this.#search.clear();
      this.#tree.focus();
      return true;
    }
    const isTyping = target.matches("input");
    if (
      this.#record.contains(target) || (isTyping && !["ArrowDown", "ArrowUp"].includes(event.key))
    ) return false;
    if (!this.#tree.pressKey(event.key)) return false;
    this.#tree.focus();
    return true;
  }

  /** @param {State} state @param {boolean} isEntering */
  async show(state, isEntering) {
    const { report } = this.#store;
    const sheet = await report.sheet(report.partAt(state));
    if (sheet === null) return fill(this.element, h("div", "page", absenceNote(report, state)));
    if (isEntering || !this.#left.isConnected) this.#tree.forgetPlace();
    if (!this.#left.isConnected) fill(this.element, this.#left, this.#record);
    const key = JSON.stringify([sheet.part.index, state.query, state.filters, state.pairs]);
    if (key !== this.#found.key) {
      const matches = findMatches(report, sheet, state.query, state.filters);
      this.#found = {
        key,
        matches,
        partners: findPartners(sheet.outline, parsePairs(state.pairs)),
      };
    }
    const { matches, partners } = this.#found;
    const unfolding = new Unfolding(sheet.tree, state, matches);
    this.#search.show(state, sheet, matches);
    fill(this.#pairs, pairsBar(this.#store));
    this.#tree.show({ report, sheet, unfolding, matches, partners });
    await this.#showRecord(sheet, unfolding.selected, state);
  }

  /** @param {Sheet} sheet @param {number} branch @param {State} state */
  async #showRecord(sheet, branch, state) {
    const key = JSON.stringify([sheet.part.index, branch, state.pairs]);
    if (key === this.#shownRecord) return;
    this.#shownRecord = key;
    const row = sheet.tree.row[branch];
    if (branch === NONE) {
      fill(
        this.#record,
        h("div", "record-head", note("Select a line of the tree to see its record.")),
      );
    } else if (row === NONE) {
      fill(this.#record, groupView(this.#store, sheet, branch));
    } else {
      const side = Number(sheet.outline.hasTarget(row));
      if (isUnmatched(sheet.outline, row)) this.#lastUnmatched[side] = row;
      fill(
        this.#record,
        await recordView(
          this.#store,
          sheet,
          row,
          this.#found.partners,
          this.#lastUnmatched[1 - side],
        ),
      );
    }
    this.#record.scrollTop = 0;
  }
}
