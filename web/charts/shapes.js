// A shape for each status, as the icons have.

import { Status } from "web/data/vocabulary.js";

/** A piece of a path. @param {number} status @param {number} x @param {number} y @param {number} r */
export function shapeAt(status, x, y, r) {
  switch (status) {
    case Status.CAUSE:
      return `M${x} ${y - r}l${r} ${r}l${-r} ${r}l${-r} ${-r}z`;
    case Status.DIFFERS:
      return `M${x} ${y - r * 1.2}l${r * 1.2} ${r * 2.1}h${-r * 2.4}z`;
    case Status.PASS:
      return `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
    default:
      return `M${x - r} ${y - r}h${2 * r}v${2 * r}h${-2 * r}z`;
  }
}
