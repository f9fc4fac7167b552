// A shape for each status, as the icons have.

import { Status } from "web/data/vocabulary.js";

/** One that turns the other way cuts a hole. @param {number} x @param {number} y @param {number} r @param {number} turn */
function circle(x, y, r, turn) {
  return `M${x - r} ${y}a${r} ${r} 0 1 ${turn} ${2 * r} 0a${r} ${r} 0 1 ${turn} ${-2 * r} 0`;
}

/** A piece of a path. @param {number} status @param {number} x @param {number} y @param {number} r */
export function shapeAt(status, x, y, r) {
  switch (status) {
    case Status.CAUSE:
      return `M${x} ${y - r}l${r} ${r}l${-r} ${r}l${-r} ${-r}z`;
    case Status.DIFFERS:
      return `M${x} ${y - r * 1.2}l${r * 1.2} ${r * 2.1}h${-r * 2.4}z`;
    case Status.PASS:
      return circle(x, y, r, 0);
    case Status.UNCHECKED:
      return circle(x, y, r * 1.2, 0) + circle(x, y, r * 0.7, 1);
    default:
      return `M${x - r} ${y - r}h${2 * r}v${2 * r}h${-2 * r}z`;
  }
}
