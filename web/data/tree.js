// The model tree of a part. Each branch comes before those inside it, and knows the worst of them.

import { Flag } from "web/data/outline.js";
import { NONE } from "web/data/unpacker.js";
import { Nan, Pass, PASS_WORDS } from "web/data/vocabulary.js";

/** @import { Unpacker } from "web/data/unpacker.js" */
/** @import { Outline } from "web/data/outline.js" */
/** @typedef {{branch: number, kind: number, microStep: number}} PassBranch */

export const Side = { TARGET: 1, GOLDEN: 2 };

export class Tree {
  /** @type {Map<number, PassBranch>} */ passes = new Map();
  /** @type {Map<number, string>} The paths of the modules that have no record. */ groups =
    new Map();
  microSteps = 1;

  /** @param {Unpacker} input @param {Outline} outline */
  constructor(input, outline) {
    const size = input.count();
    this.size = size;
    this.depth = new Uint16Array(size);
    this.row = new Int32Array(size).fill(NONE);
    this.parent = new Int32Array(size);
    /** The place after the last branch inside it. */
    this.end = new Uint32Array(size);
    this.branchOf = new Int32Array(outline.size);
    // Of a branch and all that is inside it.
    this.status = new Uint8Array(size);
    this.nan = new Uint8Array(size);
    this.largest = new Float32Array(size).fill(NaN);
    this.sides = new Uint8Array(size);
    this.#read(input);
    this.#rollUp(outline);
  }

  /** @param {Unpacker} input */
  #read(input) {
    /** @type {number[]} */
    const lastAtDepth = [];
    let lastRow = 0;
    for (let branch = 0; branch < this.size; branch++) {
      const depth = this.depth[branch] = input.count();
      this.parent[branch] = depth === 0 ? NONE : lastAtDepth[depth - 1];
      lastAtDepth[depth] = branch;
      if (depth === 0) {
        const pass = { branch, kind: input.count(), microStep: input.count() };
        this.passes.set(branch, pass);
        this.microSteps = Math.max(this.microSteps, pass.microStep + 1);
        continue;
      }
      const row = this.row[branch] = input.link(lastRow);
      if (row === NONE) this.groups.set(branch, input.text());
      else this.branchOf[lastRow = row] = branch;
    }
  }

  /** @param {Outline} outline */
  #rollUp(outline) {
    /** @type {(branch: number, status: number, nan: number, value: number) => void} */
    const raise = (branch, status, nan, value) => {
      this.status[branch] = Math.max(this.status[branch], status);
      this.nan[branch] = Math.max(this.nan[branch], nan);
      if (!Number.isNaN(value) && !(this.largest[branch] >= value)) this.largest[branch] = value;
    };
    for (let branch = this.size - 1; branch >= 0; branch--) {
      const row = this.row[branch];
      this.end[branch] ||= branch + 1;
      if (row !== NONE) {
        raise(branch, outline.status[row], outline.nan[row], outline.value[row]);
        if (outline.hasTarget(row)) this.sides[branch] |= Side.TARGET;
        if (outline.is(row, Flag.GOLDEN)) this.sides[branch] |= Side.GOLDEN;
      }
      const parent = this.parent[branch];
      if (parent === NONE) continue;
      // Every sound transformer has masks and surges, so they mark only their own line.
      const nan = this.nan[branch] >= Nan.ABSORBED ? this.nan[branch] : Nan.NO;
      raise(parent, this.status[branch], nan, this.largest[branch]);
      this.sides[parent] |= this.sides[branch];
      this.end[parent] ||= this.end[branch];
    }
  }

  /** @param {number} branch */
  hasChildren(branch) {
    return this.end[branch] > branch + 1;
  }

  /** @param {number} branch */
  children(branch) {
    const found = [];
    for (let at = branch + 1; at < this.end[branch]; at = this.end[at]) found.push(at);
    return found;
  }

  /** Outermost first. @param {number} branch */
  ancestors(branch) {
    const found = [];
    for (let at = this.parent[branch]; at !== NONE; at = this.parent[at]) found.unshift(at);
    return found;
  }

  /** Whether `inner` is `outer` or inside it. @param {number} outer @param {number} inner */
  contains(outer, inner) {
    return outer <= inner && inner < this.end[outer];
  }

  /** "Backward", or "Backward, micro-step 1", for any branch of that pass. @param {number} branch */
  passName(branch) {
    const pass = /** @type {PassBranch} */ (this.passes.get(this.ancestors(branch)[0] ?? branch));
    const isNumbered = this.microSteps > 1 && pass.kind <= Pass.BACKWARD;
    return PASS_WORDS[pass.kind] + (isNumbered ? `, micro-step ${pass.microStep}` : "");
  }
}
