// From values to pixels, and the axes that show it.

import { svg } from "web/ui/dom.js";

/** @typedef {{at: (value: number) => number, ticks: number[]}} Scale */
/** @typedef {{left: number, right: number, top: number, bottom: number}} Box */

/** The least and the greatest of the finite values that pass. @param {Iterable<number>} values @param {(value: number) => boolean} passes */
export function extent(values, passes = () => true) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (!Number.isFinite(value) || !passes(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/**
 * @param {number} low @param {number} high @param {number} from The pixel of `low`. @param {number} to
 * @param {number} spacing About this many pixels lie between ticks.
 * @returns {Scale}
 */
export function linearScale(low, high, from, to, spacing, leastStep = 0) {
  if (!(low <= high)) low = high = 0;
  if (high - low <= Math.abs(high) * 1e-12) {
    const room = Math.max(leastStep, Math.abs(low) / 10) || 1;
    [low, high] = [low - room, high + room];
  }
  // Halved, so that the span cannot overflow.
  const halfSpan = high / 2 - low / 2;
  const rough = Math.max(leastStep, halfSpan / Math.max(1, Math.abs(to - from) / spacing) * 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough * 0.8) ?? 10);
  const ticks = [];
  for (let at = Math.ceil(low / step); at * step <= high && ticks.length < 50; at++) {
    ticks.push(at * step);
  }
  return { at: (value) => from + (value / 2 - low / 2) / halfSpan * (to - from), ticks };
}

/** It ends at powers of ten, and holds values outside them at its ends. @param {number} low @param {number} high @param {number} from @param {number} to @param {number} spacing @returns {Scale} */
export function logScale(low, high, from, to, spacing) {
  const least = Math.floor(Math.log10(low));
  const most = Math.max(least + 1, Math.ceil(Math.log10(high)));
  const step = Math.ceil((most - least) * spacing / Math.abs(to - from));
  const ticks = [];
  for (let power = Math.ceil(least / step) * step; power <= most; power += step) {
    ticks.push(Number(`1e${power}`));
  }
  /** @param {number} value */
  const share = (value) => Math.min(1, Math.max(0, (Math.log10(value) - least) / (most - least)));
  return { at: (value) => from + share(value) * (to - from), ticks };
}

/** @param {number} x @param {number} y @param {string} text */
export function label(x, y, text, style = "") {
  return svg("text", { x, y, class: style || null }, text);
}

/** @param {Scale} scale @param {Box} box @param {(value: number) => string} text */
export function leftAxis(scale, box, text) {
  return svg(
    "g",
    "axis",
    scale.ticks.flatMap((tick) => [
      svg("path", {
        class: "grid",
        d: `M${box.left} ${Math.round(scale.at(tick)) + 0.5}H${box.right}`,
      }),
      label(box.left - 8, scale.at(tick) + 4, text(tick), "end"),
    ]),
  );
}

/** @param {Scale} scale @param {Box} box @param {(value: number) => string} text */
export function bottomAxis(scale, box, text) {
  const marks = scale.ticks.map((tick) => `M${Math.round(scale.at(tick)) + 0.5} ${box.bottom}v4`);
  return svg(
    "g",
    "axis",
    svg("path", {
      class: "base",
      d: `M${box.left} ${box.bottom + 0.5}H${box.right}${marks.join("")}`,
    }),
    scale.ticks.map((tick) => label(scale.at(tick), box.bottom + 17, text(tick), "middle")),
  );
}

/** Where an event is, in the pixels of a drawing. @param {MouseEvent} event @param {Element} drawing */
export function pointOf(event, drawing) {
  const { left, top } = drawing.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}
