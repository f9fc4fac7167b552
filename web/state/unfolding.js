// Which lines of the tree are in view.

import { NONE } from "web/data/unpacker.js";

/** @import { Tree } from "web/data/tree.js" */
/** @import { Matches } from "web/state/search.js" */
/** @import { State } from "web/state/view_state.js" */

/** @param {Tree} tree @param {State} state */
export function selectedBranch(tree, { row, group }) {
  if (row >= 0 && row < tree.branchOf.length) return tree.branchOf[row];
  return group >= 0 && group < tree.size ? group : NONE;
}

/** The change of state that selects a branch. @param {Tree} tree @param {number} branch */
export function selecting(tree, branch) {
  const row = tree.row[branch];
  return { row, group: row === NONE ? branch : NONE };
}

/** The way to the selected branch is always open, and no filter hides it. */
export class Unfolding {
  #tree;
  #depth;
  #toggled;
  #matches;

  /** @param {Tree} tree @param {State} state @param {Matches | null} matches */
  constructor(tree, state, matches) {
    this.#tree = tree;
    this.#depth = state.depth;
    this.#toggled = new Set(state.toggled);
    this.#matches = matches;
    this.selected = selectedBranch(tree, state);
    if (this.selected !== NONE) {
      for (const branch of tree.ancestors(this.selected)) this.#set(branch, true);
    }
  }

  /** What keeps these lines open when the selection moves on. */
  get toggled() {
    return [...this.#toggled];
  }

  /** @param {number} branch */
  isOpen(branch) {
    return this.#tree.depth[branch] < this.#depth !== this.#toggled.has(branch);
  }

  /** The change of state that opens or closes a branch. @param {number} branch */
  toggling(branch) {
    const toggled = this.toggled.filter((other) => other !== branch);
    if (!this.#toggled.has(branch)) toggled.push(branch);
    const hidesSelection = this.#tree.contains(branch, this.selected);
    return { toggled, ...(hidesSelection ? selecting(this.#tree, branch) : {}) };
  }

  lines() {
    const tree = this.#tree;
    const isKept = this.#matches?.isKept;
    const lines = [];
    for (let branch = 0; branch < tree.size;) {
      const isShown = !isKept || isKept[branch] === 1 || tree.contains(branch, this.selected);
      if (isShown) lines.push(branch);
      branch = isShown && tree.hasChildren(branch) && !this.isOpen(branch) || !isShown
        ? tree.end[branch]
        : branch + 1;
    }
    return lines;
  }

  /** @param {number} branch @param {boolean} isOpen */
  #set(branch, isOpen) {
    if (this.isOpen(branch) !== isOpen && !this.#toggled.delete(branch)) this.#toggled.add(branch);
  }
}
