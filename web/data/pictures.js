// The histograms and maps of a tensor that was saved. Without a golden run, errors are magnitudes.

import { loadPiece, Unpacker } from "web/data/unpacker.js";

/** @typedef {Awaited<ReturnType<typeof readPicture>>} Picture */

/** @param {number} number */
export async function readPicture(number) {
  const input = new Unpacker(await loadPiece(`picture-${number}`));
  const counts = () => input.list(() => input.count());
  const histogram = () => ({
    bins: counts(),
    nan: input.count(),
    inf: input.count(),
    masked: input.count(),
  });
  const cells = () => ({ count: input.count(), size: input.count() });

  const shape = counts();
  const hasGolden = input.count() === 1;
  const picture = {
    shape,
    low: input.exact(),
    high: input.exact(),
    worst: { target: input.exact(), golden: input.exact(), index: input.count() },
    target: histogram(),
    golden: hasGolden ? histogram() : null,
    /** How many errors there are of each power of two. */
    sizes: { zeros: input.count(), leastExponent: input.integer(), counts: counts() },
    columnAxis: input.count(),
    rows: cells(),
    columns: cells(),
  };
  return {
    ...picture,
    /** The largest error in each cell, row by row. */
    errors: input.list(() => input.estimate(), picture.rows.count * picture.columns.count),
    /** For each axis, the largest error in each stretch of it. */
    profiles: shape.map(() => ({
      size: input.count(),
      errors: input.list(() => input.estimate()),
    })),
  };
}

/** The indices of an element, from its place in row-major order. @param {number} place @param {number[]} shape */
export function indicesOf(place, shape) {
  const indices = [];
  for (const extent of shape.toReversed()) {
    indices.unshift(place % extent);
    place = Math.floor(place / extent);
  }
  return indices;
}
