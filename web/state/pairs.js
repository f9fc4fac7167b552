// Pairs of unmatched records that the reader makes, and the mapping files that they become.

import { twinOf } from "web/data/dataflow.js";
import { Flag } from "web/data/outline.js";
import { NONE } from "web/data/unpacker.js";
import { Kind } from "web/data/vocabulary.js";

/** @import { Report, Sheet } from "web/data/report.js" */
/** @import { Names, Outline } from "web/data/outline.js" */
/** @typedef {{file: string, from: string, to: string}} Pair `file` is one of MAPPING_FILES. */

/** A module is paired by its path, so that all that is in it follows. A record is by its name. */
export const MAPPING_FILES = ["cell", "data"];

/** @param {string[]} texts @returns {Pair[]} */
export function parsePairs(texts) {
  const pairs = [];
  for (let at = 0; at + 2 < texts.length; at += 3) {
    const [file, from, to] = texts.slice(at, at + 3);
    if (MAPPING_FILES.includes(file)) pairs.push({ file, from, to });
  }
  return pairs;
}

/** @param {Pair[]} pairs */
export function pairTexts(pairs) {
  return pairs.flatMap(({ file, from, to }) => [file, from, to]);
}

/** @param {Outline} outline @param {number} row */
export function isUnmatched(outline, row) {
  return outline.hasTarget(row) !== outline.is(row, Flag.GOLDEN);
}

/** @param {Outline} outline @param {number} a @param {number} b */
export function canPair(outline, a, b) {
  return outline.hasTarget(a) !== outline.hasTarget(b) && isUnmatched(outline, a) &&
    isUnmatched(outline, b) && outline.kind[a] === outline.kind[b] &&
    outline.is(a, Flag.GRADIENT) === outline.is(b, Flag.GRADIENT);
}

/** @param {Names} names */
const cellName = ({ module, subject }) => `${module}.${subject}`;

/** What pairs two rows, and their twins in the other direction. @param {Sheet} sheet @param {number} a @param {number} b @returns {Pair[]} */
export function pairsFor(sheet, a, b) {
  const { outline } = sheet;
  const rows = outline.hasTarget(a) ? [a, b] : [b, a];
  const [target, golden] = rows.map((row) => outline.names(row));
  const haveOtherPaths = target.module && golden.module && target.module !== golden.module;
  if (outline.kind[a] === Kind.MODULE && haveOtherPaths) {
    return [{ file: "cell", from: cellName(target), to: cellName(golden) }];
  }
  const twins = rows.map((row) => twinOf(sheet, row));
  const haveTwins = !twins.includes(NONE) && canPair(outline, twins[0], twins[1]);
  return (haveTwins ? [rows, twins] : [rows])
    .map(([from, to]) => ({ file: "data", from: outline.name[from], to: outline.name[to] }));
}

/** Adds pairs, in place of any that share a name with them. @param {Pair[]} pairs @param {Pair[]} added */
export function withPairs(pairs, added) {
  return [...withoutPairs(pairs, added), ...added];
}

/** @param {Pair[]} pairs @param {Pair[]} removed */
export function withoutPairs(pairs, removed) {
  return pairs.filter((pair) =>
    !removed.some(({ file, from, to }) =>
      pair.file === file && (pair.from === from || pair.to === to)
    )
  );
}

/** Each paired row's partner. @param {Outline} outline @param {Pair[]} pairs */
export function findPartners(outline, pairs) {
  /** @type {Map<number, number>} */
  const partners = new Map();
  if (pairs.length === 0) return partners;
  const wanted = new Map(pairs.map(({ from, to }) => [from, to]));
  /** @type {Map<string, number[]>} The golden run's unmatched rows, by their names in each file. */
  const waiting = new Map();
  /** @param {number} row */
  const namesOf = (row) =>
    outline.kind[row] === Kind.MODULE
      ? [outline.name[row], cellName(outline.names(row))]
      : [outline.name[row]];
  for (let row = outline.targetRows; row < outline.size; row++) {
    for (const name of namesOf(row)) waiting.get(name)?.push(row) ?? waiting.set(name, [row]);
  }
  for (let row = 0; row < outline.targetRows; row++) {
    if (!isUnmatched(outline, row)) continue;
    const other = namesOf(row).flatMap((name) => waiting.get(wanted.get(name) ?? "") ?? [])
      .find((other) => !partners.has(other) && canPair(outline, row, other));
    if (other !== undefined) partners.set(row, other).set(other, row);
  }
  return partners;
}

/** A JSON string is a YAML one, once these few letters are escaped too. @param {string} text */
function quoted(text) {
  return JSON.stringify(text).replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** It keeps the entries that this comparison was given. @param {Report} report @param {Pair[]} pairs @param {string} file */
export function mappingText(report, pairs, file) {
  const entries = new Map(report.head.mappings?.[file]);
  for (const pair of pairs) if (pair.file === file) entries.set(pair.from, pair.to);
  const lines = [...entries].map(([from, to]) => `${quoted(from)}: ${quoted(to)}\n`);
  return `# For tensorprobe compare --${file}_mapping. Target: golden.\n${lines.join("")}`;
}
