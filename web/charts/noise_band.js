// How much error noise explains along a step, as a curve under which sound records lie.

import { Status } from "web/data/vocabulary.js";

/** @import { Outline } from "web/data/outline.js" */

const SMOOTHING = 2;

/**
 * The limit of a record whose inputs are wrong has their error in it, so it says nothing about noise.
 * Over such records the band keeps the height that it had before them.
 * @param {Outline} outline @param {number} first @param {number} end @param {number} count
 * @returns {number[]} The height of each of `count` equal stretches, or NaN where none is known.
 */
export function noiseBand(outline, first, end, count) {
  const size = (end - first) / count;
  /** @param {number} stretch */
  const measure = (stretch) => {
    let limit = NaN;
    let differing = 0;
    const from = Math.max(0, Math.floor(first + (stretch - SMOOTHING) * size));
    const to = Math.min(outline.targetRows, Math.ceil(first + (stretch + 1 + SMOOTHING) * size));
    for (let row = from; row < to; row++) {
      if (outline.status[row] === Status.DIFFERS) differing++;
      const own = outline.limit[row];
      if (outline.status[row] === Status.PASS && own > 0 && own < 1 && !(own <= limit)) limit = own;
    }
    return { limit, isSpoilt: differing > 0 };
  };
  let before = NaN;
  for (
    let stretch = -1;
    Number.isNaN(before) && first + stretch * size >= 0;
    stretch -= SMOOTHING
  ) {
    const { limit, isSpoilt } = measure(stretch);
    if (!isSpoilt) before = limit;
  }
  return Array.from({ length: count }, (_, stretch) => {
    const { limit, isSpoilt } = measure(stretch);
    if (!Number.isNaN(limit) && (!isSpoilt || Number.isNaN(before))) before = limit;
    return before;
  });
}
