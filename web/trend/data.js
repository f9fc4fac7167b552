// Reads the pieces that src/tensorprobe/report/page/trend_page.cpp writes.

import { fromEstimate, hasPiece, loadPiece, Unpacker } from "web/data/unpacker.js";

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} title
 * @property {string} name
 * @property {string} series Its kind.
 * @property {number} chunk
 * @property {number} step
 * @property {number} rank
 * @property {string | null} run
 * @property {string} message
 * @property {{anomalies: number, last_step: number, ranks: number[], names: string[]}} consequences
 */

/** @typedef {[first: number, last: number]} Column Its steps. */

/**
 * @typedef {object} Head
 * @property {{verdict: string, findings: Finding[], problems: string[], notes: string[], next: string | null, runs: {path: string, ranks: number[]}[]}} summary
 * @property {string} coverage
 * @property {string[]} notes
 * @property {string[]} kinds
 * @property {string[]} figures
 * @property {number[]} bounds Of Adam's histograms.
 * @property {string[][]} intervals The names of each run's other bins.
 * @property {[number: number, kind: number, chunk: number, name: string][]} series
 * @property {Column[][]} columns Of each part.
 */

/** @typedef {{number: number, kind: string, chunk: number, name: string, label: string}} Series */

/**
 * @typedef {object} Track One figure over the columns. Its lows and highs are NaN where it has no finite value.
 * @property {number} run
 * @property {number} slot
 * @property {number} series
 * @property {number} rank
 * @property {Column[]} columns
 * @property {Float32Array} lows
 * @property {Float32Array} highs
 * @property {Uint8Array} broken
 */

/** Stands for all series of a kind, or all ranks. */
export const ALL = -1;
export const Part = { SERIES: 0, RANK_TOTALS: 1, RANK_SERIES: 2, BINS: 3 };
export const DIFFERENCE = "difference";
export const BINS = "bins";

/** @param {Unpacker} unpacker @param {Column[]} columns @returns {Track} */
function readTrack(unpacker, columns) {
  const [run, slot, series, rank] = unpacker.list(() => unpacker.integer(), 4);
  const lows = new Float32Array(columns.length).fill(NaN);
  const highs = lows.slice();
  const broken = new Uint8Array(columns.length);
  let bits = 0;
  for (let at = 0; at < columns.length; at++) {
    const form = unpacker.count();
    broken[at] = form >> 2;
    if (form % 4 === 0) continue;
    bits += unpacker.integer();
    highs[at] = fromEstimate(bits);
    lows[at] = fromEstimate(form % 4 === 2 ? bits + unpacker.integer() : bits);
  }
  return { run, slot, series, rank, columns, lows, highs, broken };
}

export class Trend {
  /** @type {Map<string, Promise<Track[]>>} */
  #pieces = new Map();
  #slots;

  static async open() {
    return new Trend(JSON.parse(new Unpacker(await loadPiece("head")).text()));
  }

  /** @param {Head} head */
  constructor(head) {
    this.head = head;
    this.findings = head.summary.findings;
    this.runNames = head.summary.runs.length > 1 ? ["target", "golden"] : [""];
    this.ranks = [...new Set(head.summary.runs.flatMap((run) => run.ranks))].sort((a, b) => a - b);
    this.columns = head.columns[Part.SERIES];
    this.#slots = [...head.figures, DIFFERENCE, BINS];
    const hasChunks = head.series.some(([, , chunk]) => chunk > 0);
    /** @type {Series[]} */
    this.series = head.series.map(([number, kind, chunk, name]) => {
      const label = `${hasChunks ? `${chunk}: ` : ""}${
        name.startsWith(".") ? "(model)" : ""
      }${name}`;
      return { number, kind: head.kinds[kind], chunk, name, label };
    });
    this.kinds = head.kinds.filter((kind) => this.figuresOf(kind).length > 0);
  }

  /** @param {number} part @param {string} kind @param {string} figure */
  #nameOf(part, kind, figure) {
    return `${part}-${this.head.kinds.indexOf(kind)}-${this.#slots.indexOf(figure)}`;
  }

  /** @param {string} kind */
  figuresOf(kind) {
    return this.#slots.filter((figure) => hasPiece(this.#nameOf(Part.SERIES, kind, figure)));
  }

  /** @param {Finding} finding */
  seriesOf({ series, chunk, name }) {
    return this.series.find((it) => it.kind === series && it.chunk === chunk && it.name === name);
  }

  /** @param {number} part @param {string} kind @param {string} figure @returns {Promise<Track[]>} */
  tracks(part, kind, figure) {
    const name = this.#nameOf(part, kind, figure);
    if (!hasPiece(name)) return Promise.resolve([]);
    const tracks = this.#pieces.get(name) ?? loadPiece(name).then((piece) => {
      const unpacker = new Unpacker(piece);
      return unpacker.list(() => readTrack(unpacker, this.head.columns[part]));
    });
    this.#pieces.set(name, tracks);
    return tracks;
  }

  /** Those of one series, for each run and rank. @param {string} kind @param {string} figure @param {number} series */
  async tracksByRank(kind, figure, series) {
    const part = series === ALL ? Part.RANK_TOTALS : Part.RANK_SERIES;
    return (await this.tracks(part, kind, figure)).filter((track) => track.series === series);
  }
}
