// Which rows the search and the filters keep.

import { Flag } from "web/data/outline.js";
import { ownFrames, shortLocation } from "web/data/stacks.js";
import { NONE } from "web/data/unpacker.js";
import { Nan, STATUS_KEYS } from "web/data/vocabulary.js";

/** @import { Report, Sheet } from "web/data/report.js" */
/** @import { Outline } from "web/data/outline.js" */
/** @typedef {{key: string, word: string, status?: number, keeps: (outline: Outline, row: number) => boolean}} Filter */
/** @typedef {{branches: number[], isMatch: Uint8Array, isKept: Uint8Array}} Matches The kept lead to a match. */

/** @param {Report} report @returns {Filter[]} */
export function filtersOf(report) {
  /** @type {Filter[]} */
  const byStatus = STATUS_KEYS.map((key, status) => ({
    key,
    status,
    word: report.statusWords[status],
    keeps: (outline, row) => outline.status[row] === status,
  }));
  /** @type {Filter[]} */
  const others = [
    { key: "born", word: "NaN born", keeps: (outline, row) => outline.nan[row] === Nan.BORN },
    { key: "passed", word: "NaN passes", keeps: (outline, row) => outline.nan[row] === Nan.PASSED },
    {
      key: "absorbed",
      word: "NaN stops",
      keeps: (outline, row) => outline.nan[row] === Nan.ABSORBED,
    },
    { key: "surge", word: "×100", keeps: (outline, row) => outline.nan[row] === Nan.SURGE },
    {
      key: "recomputed",
      word: "recomputed",
      keeps: (outline, row) => outline.is(row, Flag.RECOMPUTED),
    },
  ];
  return [...byStatus.filter((filter) => filter.word).reverse(), ...others];
}

/**
 * Each word of the query must be in a name, the module or the source line, in either run.
 * @param {Report} report @param {Outline} outline @param {string} query
 */
function searchFor(report, outline, query) {
  const tests = query.split(/\s+/).filter(Boolean).map((word) => {
    const pattern = new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const isInSource = report.stacks.map((stack) => {
      const [frame] = ownFrames(stack);
      return frame !== undefined && pattern.test(`${shortLocation(frame)} ${frame.code}`);
    });
    /** @param {number} row */
    return (row) => {
      if (isInSource[outline.stack[row]]) return true;
      if (pattern.test(outline.name[row]) || pattern.test(outline.module[row])) return true;
      const golden = outline.is(row, Flag.OTHER_NAME) ? outline.goldenNames(row) : null;
      return golden !== null && pattern.test(`${golden.name} ${golden.module}`);
    };
  });
  /** @param {number} row */
  return (row) => tests.every((test) => test(row));
}

/**
 * A row must fit the query and any one of the filters. Null if there is neither.
 * @param {Report} report @param {Sheet} sheet @param {string} query @param {string[]} keys
 * @returns {Matches | null}
 */
export function findMatches(report, { outline, tree }, query, keys) {
  const filters = filtersOf(report).filter((filter) => keys.includes(filter.key));
  if (query.trim() === "" && filters.length === 0) return null;
  const isFound = searchFor(report, outline, query);
  const isMatch = new Uint8Array(tree.size);
  const isKept = new Uint8Array(tree.size);
  const branches = [];
  for (let branch = 0; branch < tree.size; branch++) {
    const row = tree.row[branch];
    if (row === NONE || !isFound(row)) continue;
    if (filters.length > 0 && !filters.some((filter) => filter.keeps(outline, row))) continue;
    branches.push(branch);
    isMatch[branch] = 1;
    for (let at = branch; at !== NONE && !isKept[at]; at = tree.parent[at]) isKept[at] = 1;
  }
  return { branches, isMatch, isKept };
}
