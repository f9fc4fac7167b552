// The report's data. Each piece is unpacked when it is first needed.

import { readDetails } from "web/data/details.js";
import { readHead } from "web/data/head.js";
import { Outline } from "web/data/outline.js";
import { readStacks } from "web/data/stacks.js";
import { Tree } from "web/data/tree.js";
import { hasPiece, loadPiece, Unpacker } from "web/data/unpacker.js";
import { statusWords } from "web/data/vocabulary.js";

/** @import { Details } from "web/data/details.js" */
/** @import { Head, Part } from "web/data/head.js" */
/** @import { Frame } from "web/data/stacks.js" */
/** @import { Piece } from "web/data/unpacker.js" */
/** @typedef {{part: Part, outline: Outline, tree: Tree}} Sheet A part, unpacked. */

/** Keeps the values that were last asked for. @template T */
class Cache {
  /** @type {Map<number, T>} */
  #values = new Map();
  #most;

  /** @param {number} most */
  constructor(most) {
    this.#most = most;
  }

  /** @param {number} key @param {() => T} make */
  get(key, make) {
    const value = this.#values.get(key) ?? make();
    this.#values.delete(key);
    this.#values.set(key, value);
    if (this.#values.size > this.#most) this.#values.delete([...this.#values.keys()][0]);
    return value;
  }
}

export class Report {
  /** @type {Cache<Promise<Sheet>>} */ #sheets = new Cache(4);
  /** @type {Cache<Promise<Details[]>>} */ #blocks = new Cache(8);
  /** @type {Cache<Promise<Piece>>} */ #pieces = new Cache(Infinity);
  #parts;
  #stackLists;

  static async open() {
    return new Report(...await Promise.all([readHead(), readStacks()]));
  }

  /** @param {Head} head @param {{stacks: Frame[][], lists: number[][]}} index */
  constructor(head, { stacks, lists }) {
    this.head = head;
    this.stacks = stacks;
    this.#stackLists = lists;
    this.findings = head.summary.findings;
    this.isComparison = head.runs.length > 1;
    this.statusWords = statusWords(this.isComparison);
    this.#parts = new Map(head.parts.map((part) => [`${part.step} ${part.rank}`, part]));
  }

  /** @param {{step: number, rank: number}} place */
  partAt({ step, rank }) {
    return this.#parts.get(`${step} ${rank}`) ?? null;
  }

  /** Null if the report does not have it. @param {number} number */
  piece(number) {
    return hasPiece(number) ? this.#pieces.get(number, () => loadPiece(number)) : null;
  }

  /** Null if the report does not have it. @param {Part | null} part */
  sheet(part) {
    if (part === null || !hasPiece(part.tree)) return null;
    return this.#sheets.get(part.index, () => this.#readSheet(part));
  }

  /** Null if the report does not have them. @param {Sheet} sheet @param {number} row */
  async details({ part, outline }, row) {
    const size = this.head.blockRows;
    const block = Math.floor(row / size);
    const piece = part.tree + 1 + Math.ceil(part.rows / size) + block;
    if (!hasPiece(piece)) return null;
    const rows = await this.#blocks.get(piece, async () => {
      const input = new Unpacker(await loadPiece(piece));
      const first = block * size;
      const count = Math.min(size, part.rows - first);
      return input.list((at) => readDetails(input, outline, first + at), count);
    });
    return rows[row % size];
  }

  /** @param {Part} part @returns {Promise<Sheet>} */
  async #readSheet(part) {
    const length = 1 + Math.ceil(part.rows / this.head.blockRows);
    const [branches, ...blocks] = await Promise.all(
      Array.from({ length }, (_, at) => loadPiece(part.tree + at)),
    );
    const outline = new Outline(part, this.#stackLists[part.index]);
    for (const block of blocks) outline.readBlock(new Unpacker(block), this.head.blockRows);
    outline.markCauses(part, this.findings);
    return { part, outline, tree: new Tree(new Unpacker(branches), outline) };
  }
}
