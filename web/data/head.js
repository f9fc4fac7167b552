// The answer, and the index of all other pieces.

import { loadPiece, Unpacker } from "web/data/unpacker.js";
import { Status, STATUS_KEYS } from "web/data/vocabulary.js";

/**
 * @typedef {object} Part One step of one rank.
 * @property {number} index
 * @property {number} step
 * @property {number} rank
 * @property {boolean} hasGuessedFlow
 * @property {number} targetRows The rows after these are the golden run's alone.
 * @property {number} rows
 * @property {number[]} counts Of the rows with each status. Causes count as differing.
 * @property {number} nan
 * @property {number} largest
 * @property {number} median
 * @property {number} gradientNorm
 * @property {number} tree A piece. The outline of each block follows, then the details of each.
 * @property {number} communications
 * @property {number} series
 * @property {{row: number, finding: number}[]} causes Without a row, the finding's name says which.
 */

/** @typedef {{name: string, module: string, step: number, rank: number, values: string}} Taint */
/** @typedef {{slot: string, picture?: number, problem?: string}} Exhibit */
/** @typedef {[part: number, row: number]} Place */

/**
 * @typedef {object} Finding As in summary.json, and where it is in the report.
 * @property {string} kind
 * @property {string} name
 * @property {string} operator
 * @property {string} module
 * @property {string} phase
 * @property {number} step
 * @property {number} rank
 * @property {string} source
 * @property {string} code
 * @property {string} message
 * @property {number | null} [error_in]
 * @property {number | null} [error_out]
 * @property {number | null} [error_allowed]
 * @property {{records: number, ranks: number[], modules: string[]}} [consequences]
 * @property {{places: number, ranks: number[], modules: string[]}} [repeats]
 * @property {number[]} [also_ranks]
 * @property {string} [reaches]
 * @property {Taint[]} [way]
 * @property {{at: Place, way: Place[], exhibits: Exhibit[]}} places
 */

/**
 * @typedef {object} Head
 * @property {string} version
 * @property {string} command
 * @property {string[]} runs
 * @property {{verdict: string, findings: Finding[], problems: string[], notes: string[],
 *   next: string | null}} summary
 * @property {string} coverage
 * @property {string} purpose Of the next step. Empty if there is none to show.
 * @property {Record<string, [string, string][]> | null} mappings
 * @property {number[]} steps
 * @property {number[]} ranks
 * @property {boolean} isMerged Whether each step has one tree for all ranks.
 * @property {number} blockRows
 * @property {string} leftOut
 * @property {Part[]} parts
 */

/** @param {Unpacker} input @param {number} index @returns {Part} */
function readPart(input, index) {
  const part = {
    index,
    step: input.integer(),
    rank: input.integer(),
    hasGuessedFlow: input.count() === 1,
    targetRows: input.count(),
    rows: input.count(),
    counts: input.list(() => input.count(), STATUS_KEYS.length),
    nan: input.count(),
    largest: input.estimate(),
    median: input.estimate(),
    gradientNorm: input.estimate(),
    tree: input.count(),
  };
  return {
    ...part,
    communications: input.link(part.tree),
    series: input.link(part.tree),
    causes: input.list(() => ({ row: input.link(0), finding: input.count() })),
  };
}

/** @returns {Promise<Head>} */
export async function readHead() {
  const input = new Unpacker(await loadPiece("head"));
  const { places, ...facts } = JSON.parse(input.text());
  for (const [at, finding] of facts.summary.findings.entries()) finding.places = places[at];
  return { ...facts, leftOut: input.text(), parts: input.list((index) => readPart(input, index)) };
}

/** @param {Part} part */
export function worstStatus(part) {
  if (part.causes.length > 0) return Status.CAUSE;
  const worst = part.counts.findLastIndex((count) => count > 0);
  return worst < 0 ? Status.UNCHECKED : worst;
}
