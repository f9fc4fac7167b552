// A row's tensors and arguments, in both runs.

import { Flag } from "web/data/outline.js";
import { readStatistics } from "web/data/statistics.js";
import { Method, PHASE_WORDS } from "web/data/vocabulary.js";

/** @import { Unpacker } from "web/data/unpacker.js" */
/** @import { Outline } from "web/data/outline.js" */
/** @import { Statistics } from "web/data/statistics.js" */

/**
 * @typedef {object} Slot
 * @property {string} name
 * @property {boolean} isOutput
 * @property {Content} target
 * @property {Content} golden
 * @property {Statistics | null} statistics
 * @property {Cell | null} cell The verdict on it, if both runs have it.
 * @property {number} source The row that made it.
 */
/** @typedef {Tensor | string | null} Content A string is an argument that is no tensor. */
/** @typedef {ReturnType<typeof readTensor>} Tensor */
/** @typedef {ReturnType<typeof readCell>} Cell */
/** @typedef {ReturnType<typeof readCall>} Call */
/** @typedef {{target: Call | null, golden: Call | null, goldenStack: number, slots: Slot[]}} Details */

/** @param {Unpacker} input */
function readCall(input) {
  const texts = {
    operator: input.text(),
    autocast: input.text(),
    raised: input.text(),
    collective: input.text(),
  };
  const flags = input.count();
  return { ...texts, phase: PHASE_WORDS[flags >> 1], isGradEnabled: (flags & 1) !== 0 };
}

/** @param {Unpacker} input */
function readTensor(input) {
  const flags = input.count();
  const hasOddValues = (flags & 4) !== 0;
  return {
    requiresGrad: (flags & 1) !== 0,
    dtype: input.text(),
    device: input.text(),
    parameter: input.text(),
    shape: input.list(() => input.count()),
    checksum: flags & 2 ? input.text() : "",
    nan: hasOddValues ? input.count() : 0,
    inf: hasOddValues ? input.count() : 0,
    masked: hasOddValues ? input.count() : 0,
    remark: flags & 8 ? input.text() : "",
  };
}

/** @param {Unpacker} input @param {Content} target @returns {Content} */
function readContent(input, target) {
  switch (input.count()) {
    case 0:
      return null;
    case 1:
      return readTensor(input);
    case 2:
      return input.text();
    default:
      return target;
  }
}

/** @param {Unpacker} input */
function readCell(input) {
  const status = input.count();
  const flags = input.count();
  const evidence = input.count();
  const method = evidence >> 2;
  return {
    status,
    isIdentical: (flags & 1) !== 0,
    differs: (flags & 2) !== 0,
    isFlipped: (flags & 4) !== 0,
    isGarbage: (flags & 8) !== 0,
    isOfChange: (flags & 16) !== 0,
    method,
    mismatch: evidence & 3,
    error: evidence === 0 ? NaN : input.estimate(),
    metrics: method !== Method.TENSORS ? null : {
      cosine: 1 - input.estimate(),
      distance: input.estimate(),
      largestAbsolute: input.estimate(),
      largestRelative: input.estimate(),
      withinOneThousandth: input.estimate(),
      withinFiveThousandths: input.estimate(),
    },
  };
}

/** @param {Content} content @returns {content is Tensor} */
export function isTensor(content) {
  return content !== null && typeof content !== "string";
}

/** @param {Unpacker} input @param {Outline} outline @param {number} row @returns {Details} */
export function readDetails(input, outline, row) {
  const hasGolden = outline.is(row, Flag.GOLDEN);
  /** @type {Details} */
  const details = {
    target: outline.hasTarget(row) ? readCall(input) : null,
    golden: hasGolden ? readCall(input) : null,
    goldenStack: hasGolden ? outline.stackList[input.count()] : 0,
    slots: [],
  };
  for (let direction = input.count(); direction !== 0; direction = input.count()) {
    const name = input.text();
    const target = readContent(input, null);
    const golden = readContent(input, target);
    details.slots.push({
      name,
      isOutput: direction === 2,
      target,
      golden,
      statistics: isTensor(target) || isTensor(golden) ? readStatistics(input) : null,
      cell: target !== null && golden !== null ? readCell(input) : null,
      source: input.link(row),
    });
  }
  return details;
}
