// The model tree, with its mouse and its keys.

import { NONE } from "web/data/unpacker.js";
import { selecting } from "web/state/unfolding.js";
import { h } from "web/ui/dom.js";
import { VirtualList } from "web/ui/virtual_list.js";
import { treeLine } from "web/views/tree_line.js";

/** @import { Store } from "web/state/store.js" */
/** @import { TreeContext } from "web/views/tree_line.js" */

export class TreePane {
  #store;
  #list = new VirtualList({
    role: "tree",
    tabindex: 0,
    "aria-label": "Model tree",
    // The press, since a line may be drawn anew before the button is let go.
    onmousedown: (event) => this.#press(event),
  });
  /** @type {TreeContext | null} */
  #context = null;
  /** @type {number[]} */
  #lines = [];
  #revealed = "";

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    const { isComparison } = store.report;
    const titles = isComparison ? ["Target", "Worst error", "Golden"] : ["Record", "Largest"];
    const columns = h("div", "columns", titles.map((title) => h("div", "", title)));
    this.element = h(
      "div",
      `tree ${isComparison ? "two-runs" : "one-run"}`,
      columns,
      this.#list.element,
    );
  }

  focus() {
    this.#list.element.focus({ preventScroll: true });
  }

  /** Has the next drawing scroll to the selection, even if that stays the same. */
  forgetPlace() {
    this.#revealed = "";
  }

  /** @param {TreeContext} context */
  show(context) {
    this.#context = context;
    const lines = this.#lines = context.unfolding.lines();
    this.#list.set(lines.length, (index) => treeLine(context, lines[index]));
    const { selected } = context.unfolding;
    this.#list.element.setAttribute(
      "aria-activedescendant",
      selected === NONE ? "" : `branch-${selected}`,
    );
    const { depth, query, filters } = this.#store.state;
    const place = [context.sheet.part.index, selected, depth, query, filters].join();
    if (place !== this.#revealed) this.#list.reveal(Math.max(0, lines.indexOf(selected)));
    this.#revealed = place;
  }

  /** Returns whether the key is one of the tree's. @param {string} key */
  pressKey(key) {
    if (this.#context === null || this.#lines.length === 0) return false;
    const { sheet: { tree }, unfolding } = this.#context;
    const { selected } = unfolding;
    const page = this.#list.linesInView - 1;
    /** @type {Record<string, number>} */
    const moves = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      Home: -Infinity,
      End: Infinity,
    };
    const canOpen = selected !== NONE && tree.hasChildren(selected);
    const isOpen = canOpen && unfolding.isOpen(selected);
    if (Object.hasOwn(moves, key)) {
      this.#move(moves[key]);
    } else if (key === "ArrowRight") {
      if (isOpen || selected === NONE) this.#move(1);
      else if (canOpen) this.#store.change(unfolding.toggling(selected));
    } else if (key === "ArrowLeft") {
      if (isOpen) this.#store.change(unfolding.toggling(selected));
      else if (selected !== NONE && tree.parent[selected] !== NONE) {
        this.select(tree.parent[selected]);
      }
    } else {
      return false;
    }
    return true;
  }

  /** @param {number} branch */
  select(branch) {
    const { sheet, unfolding } = /** @type {TreeContext} */ (this.#context);
    unfolding.selected = branch;
    this.#store.change({ toggled: unfolding.toggled, ...selecting(sheet.tree, branch) });
  }

  /** @param {number} distance */
  #move(distance) {
    const index = this.#lines.indexOf(this.#context?.unfolding.selected ?? NONE) + distance;
    this.select(this.#lines[Math.max(0, Math.min(this.#lines.length - 1, index))]);
  }

  /** @param {MouseEvent} event */
  #press(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const line = /** @type {HTMLElement | null} */ (target.closest(".line"));
    if (line === null || this.#context === null || event.button !== 0) return;
    event.preventDefault();
    this.focus();
    const branch = Number(line.dataset.branch);
    const toggles = target.matches(".twisty") || event.detail % 2 === 0;
    if (toggles && this.#context.sheet.tree.hasChildren(branch)) {
      this.#store.change(this.#context.unfolding.toggling(branch));
    } else {
      this.select(branch);
    }
  }
}
