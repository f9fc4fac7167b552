// What is known of every row of a part: enough for the tree, the plot, the search and the dataflow.

import { NONE } from "web/data/unpacker.js";
import { Nan, Status, STATUS_KEYS } from "web/data/vocabulary.js";

/** @import { Unpacker } from "web/data/unpacker.js" */
/** @import { Finding, Part } from "web/data/head.js" */
/** @typedef {{name: string, module: string, subject: string}} Names */

export const Flag = { GRADIENT: 1, RECOMPUTED: 2, GOLDEN: 4, OTHER_NAME: 8, RAISED: 16 };

/** A list of rows for each row, all in one array. */
class Edges {
  /** @type {number[]} */
  #rows = [];
  #starts;

  /** @param {number} size */
  constructor(size) {
    this.#starts = new Uint32Array(size + 1);
  }

  /** @param {Unpacker} input @param {number} row */
  read(input, row) {
    for (let left = input.count(); left > 0; left--) this.#rows.push(input.link(row));
    this.#starts[row + 1] = this.#rows.length;
  }

  /** @param {number} row */
  of(row) {
    return this.#rows.slice(this.#starts[row], this.#starts[row + 1]);
  }

  /** The rows whose lists have any of `wanted`. @param {Set<number>} wanted */
  naming(wanted) {
    const found = new Set();
    for (let at = 0, row = 0; at < this.#rows.length; at++) {
      while (this.#starts[row + 1] <= at) row++;
      if (wanted.has(this.#rows[at])) found.add(row);
    }
    return /** @type {number[]} */ ([...found]);
  }
}

export class Outline {
  /** @type {string[]} */ name = [];
  /** @type {string[]} */ module = [];
  /** @type {string[]} The operator, class or parameter. */ subject = [];
  /** @type {Map<number, Names>} */ #otherNames = new Map();
  /** @type {Map<number, number>} For a cause, the number of its finding. */ findings = new Map();

  /** @param {Part} part @param {number[]} stackList */
  constructor(part, stackList) {
    const size = part.rows;
    this.size = size;
    this.targetRows = part.targetRows;
    this.flags = new Uint8Array(size);
    this.kind = new Uint8Array(size);
    this.status = new Uint8Array(size);
    this.nan = new Uint8Array(size);
    this.stackList = stackList;
    this.stack = new Uint32Array(size);
    /** The record that a gradient's record differentiates. */
    this.forward = new Int32Array(size);
    this.producers = new Edges(size);
    /** For a module: the calls inside it that made its results. */
    this.handedOn = new Edges(size);
    // Mark in marks.h says what these two are.
    this.value = new Float32Array(size);
    this.limit = new Float32Array(size);
  }

  /** Blocks come in order. @param {Unpacker} input @param {number} rows */
  readBlock(input, rows) {
    const end = Math.min(this.size, this.name.length + rows);
    for (let row = this.name.length; row < end; row++) {
      this.flags[row] = input.count();
      this.kind[row] = input.count();
      const marks = input.count();
      this.status[row] = marks % STATUS_KEYS.length;
      this.nan[row] = marks / STATUS_KEYS.length;
      this.name.push(input.text());
      this.module.push(input.text());
      this.subject.push(input.text());
      if (this.is(row, Flag.OTHER_NAME)) {
        const names = { name: input.text(), module: input.text(), subject: input.text() };
        this.#otherNames.set(row, names);
      }
      this.stack[row] = this.stackList[input.count()];
      this.forward[row] = input.link(row);
      this.producers.read(input, row);
      this.handedOn.read(input, row);
      this.value[row] = input.estimate();
      this.limit[row] = input.estimate();
    }
  }

  /** @param {Part} part @param {Finding[]} findings */
  markCauses(part, findings) {
    for (const cause of part.causes) {
      const finding = findings[cause.finding];
      const row = cause.row === NONE ? this.name.indexOf(finding.name) : cause.row;
      if (row === NONE || this.findings.has(row)) continue;
      const [at, own] = finding.places.at;
      if (finding.way && this.nan[row] === Nan.MASK) {
        this.#markBroken(row, Nan.BORN);
      } else if (at === part.index && own === row && !(this.value[row] > 0)) {
        // Its error was measured elsewhere, since the other run lacks the call or the gradient.
        const error = finding.error_out === null ? Infinity : finding.error_out;
        if (error) [this.value[row], this.limit[row]] = [error, finding.error_allowed ?? NaN];
      }
      this.status[row] = Status.CAUSE;
      this.findings.set(row, cause.finding);
    }
    for (const [at, row] of findings.flatMap(({ places }) => places.way)) {
      if (at === part.index && this.nan[row] === Nan.MASK) this.#markBroken(row, Nan.PASSED);
    }
  }

  /** Until it does harm, -Inf passes for a mask. @param {number} row @param {number} level */
  #markBroken(row, level) {
    this.nan[row] = level;
    this.status[row] = Math.max(this.status[row], Status.DIFFERS);
    this.value[row] = Infinity;
  }

  /** @param {number} row @param {number} flag */
  is(row, flag) {
    return (this.flags[row] & flag) !== 0;
  }

  /** @param {number} row */
  hasTarget(row) {
    return row < this.targetRows;
  }

  /** The target's, or else the golden run's. @param {number} row @returns {Names} */
  names(row) {
    return { name: this.name[row], module: this.module[row], subject: this.subject[row] };
  }

  /** @param {number} row */
  goldenNames(row) {
    return this.is(row, Flag.GOLDEN) ? this.#otherNames.get(row) ?? this.names(row) : null;
  }
}
