// Figures over the steps of a job.

import {
  bottomAxis,
  extent,
  label,
  leftAxis,
  linearScale,
  logScale,
  pointOf,
} from "web/charts/scales.js";
import { shapeAt } from "web/charts/shapes.js";
import { Status } from "web/data/vocabulary.js";
import { svg } from "web/ui/dom.js";
import { hideTooltip, showTooltip } from "web/ui/tooltip.js";

/** @import { Scale } from "web/charts/scales.js" */
/** @typedef {{name: string, style: string, points: [step: number, value: number][]}} Line Without a name, it is background. */

/**
 * @typedef {object} LineChartOptions
 * @property {string} name
 * @property {Line[]} lines
 * @property {number[]} steps
 * @property {number} step The one to mark.
 * @property {(value: number) => string} text
 * @property {(step: number) => void} onPick
 */

export const LINE_CHART_HEIGHT = 170;
const MOST_DOTS = 60;

/** @param {Line} line @param {Scale} x @param {Scale} y @param {number} top */
function drawLine({ name, style, points }, x, y, top) {
  let path = "";
  let dots = "";
  let broken = "";
  let isDown = false;
  for (const [step, value] of points) {
    const isFinite = Number.isFinite(value);
    if (isFinite) path += `${isDown ? "L" : "M"}${x.at(step)} ${y.at(value)}`;
    else if (name) broken += shapeAt(Status.CAUSE, x.at(step), top, 4.5);
    if (isFinite && name && points.length <= MOST_DOTS) {
      dots += shapeAt(Status.PASS, x.at(step), y.at(value), 2.6);
    }
    isDown = isFinite;
  }
  return svg(
    "g",
    `curve ${style}`,
    svg("path", { class: "stroke", d: path }),
    svg("path", { class: "dots", d: dots }),
    broken && svg("path", { class: "points cause", d: broken }),
  );
}

/** @param {LineChartOptions} options @param {number} width */
export function lineChart({ name, lines, steps, step, text, onPick }, width) {
  const box = { left: 68, right: width - 16, top: 10, bottom: LINE_CHART_HEIGHT - 22 };
  const values = lines.flatMap(({ points }) => points.map(([, value]) => value));
  const hasBroken = !values.every(Number.isFinite);
  const [low, high] = extent(values);
  const [from, to] = [box.bottom - 8, box.top + (hasBroken ? 20 : 0)];
  const y = low > 0 && high > 100 * low
    ? logScale(low, high, from, to, 28)
    : linearScale(low, low === 0 && high === 0 ? 1 : high, from, to, 34);
  const x = linearScale(steps[0], steps[steps.length - 1], box.left + 10, box.right - 6, 60, 1);
  x.ticks = x.ticks.filter((tick) => tick >= steps[0] && tick <= steps[steps.length - 1]);

  /** @param {MouseEvent} event */
  const stepAt = (event) => {
    const at = pointOf(event, element).x;
    return steps.reduce((a, b) => Math.abs(x.at(a) - at) <= Math.abs(x.at(b) - at) ? a : b);
  };
  /** @param {MouseEvent} event */
  const onpointermove = (event) => {
    const near = stepAt(event);
    const figures = lines.filter((line) => line.name).map((line) => {
      const point = line.points.find(([step]) => step === near);
      return point && `${line.name}: ${text(point[1])}`;
    });
    showTooltip(event, [`step ${near}`, ...figures]);
  };
  /** @type {SVGElement} */
  const element = svg(
    "svg",
    {
      width,
      height: LINE_CHART_HEIGHT,
      class: "pickable",
      role: "img",
      "aria-label": name,
      onpointermove,
      onpointerleave: hideTooltip,
      onclick: (event) => onPick(stepAt(event)),
    },
    low <= high && leftAxis(y, box, text),
    hasBroken && svg("g", "axis", label(box.left - 8, box.top + 4, "NaN, Inf", "end")),
    svg("path", { class: "now", d: `M${x.at(step)} ${box.top}V${box.bottom}` }),
    lines.map((line) => drawLine(line, x, y, box.top)),
    bottomAxis(x, box, String),
  );
  return element;
}
