import { fromEstimate } from "web/data/unpacker.js";
import { STATISTICS } from "web/data/vocabulary.js";

/** @import { Unpacker } from "web/data/unpacker.js" */

/**
 * @typedef {object} Statistics In the order of STATISTICS. Null is for one that was not recorded.
 * @property {(number | null)[]} target
 * @property {(number | null)[]} golden
 * @property {boolean} isExact Else they have four digits.
 */

/** @param {Unpacker} input @returns {Statistics} */
export function readStatistics(input) {
  const flags = input.count();
  const isExact = (flags & 1) === 1;
  const ofGolden = input.count();
  const bits = [0, 0, 0, 0];
  const target = STATISTICS.map((_, at) => {
    if ((flags >> (at + 1) & 1) === 0) return null;
    return isExact ? input.exact() : fromEstimate(bits[at] = input.estimateBits());
  });
  const golden = STATISTICS.map((_, at) => {
    if ((ofGolden >> at & 1) === 0) return null;
    return isExact ? input.exact() : fromEstimate(bits[at] + input.integer());
  });
  return { target, golden, isExact };
}
