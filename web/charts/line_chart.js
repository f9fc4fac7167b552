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

/** @import { Box, Scale } from "web/charts/scales.js" */
/** @typedef {{name: string, style: string, points: [step: number, value: number, least?: number][]}} Line Without a name, it is background. Points with a least value make it a band. */

/**
 * @typedef {object} LineChartOptions
 * @property {string} name
 * @property {Line[]} lines
 * @property {number[]} steps
 * @property {number} step The one to mark.
 * @property {(value: number) => string} text
 * @property {(step: number) => void} onPick
 * @property {number} [height]
 * @property {boolean} [putsZeroLow] Whether it may be logarithmic in spite of zeros, which then lie at the bottom.
 * @property {(step: number) => string} [heading] Of a step's tooltip.
 * @property {{step: number, text: string}[]} [callouts]
 */

export const LINE_CHART_HEIGHT = 170;
const MOST_DOTS = 60;

/** @param {Line["points"]} points @param {Scale} x @param {Scale} y */
function drawBand(points, x, y) {
  const finite = points.filter(([, value]) => Number.isFinite(value));
  if (finite.every(([, value, least = value]) => least === value)) return null;
  const highs = finite.map(([step, value]) => `${x.at(step)} ${y.at(value)}`);
  const lows = finite.map(([step, value, least = value]) => `${x.at(step)} ${y.at(least)}`);
  return svg("path", { class: "band", d: `M${[...highs, ...lows.reverse()].join("L")}z` });
}

/** @param {{step: number, text: string}} callout @param {Scale} x @param {Box} box */
function drawCallout({ step, text }, x, box) {
  const at = x.at(step);
  const isLeft = at > (box.left + box.right) / 2;
  return svg(
    "g",
    "callout",
    svg("path", { class: "stem", d: `M${at} ${box.top - 8}V${box.bottom}` }),
    text && label(at + (isLeft ? -7 : 7), box.top + 2, text, isLeft ? "end" : ""),
  );
}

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
    drawBand(points, x, y),
    svg("path", { class: "stroke", d: path }),
    svg("path", { class: "dots", d: dots }),
    broken && svg("path", { class: "points cause", d: broken }),
  );
}

/** @param {LineChartOptions} options @param {number} width */
export function lineChart(options, width) {
  const { name, lines, steps, step, text, onPick, height = LINE_CHART_HEIGHT, callouts = [] } =
    options;
  const box = { left: 68, right: width - 16, top: 10, bottom: height - 22 };
  const values = lines.flatMap(({ points }) =>
    points.flatMap(([, value, least = value]) => [value, least])
  );
  const hasBroken = !values.every(Number.isFinite);
  const [low, high] = extent(values);
  const [from, to] = [box.bottom - 8, box.top + (hasBroken || callouts.length > 0 ? 20 : 0)];
  const floor = options.putsZeroLow && low === 0
    ? extent(values, (value) => value > 0)[0] / 10
    : low;
  const isLog = floor > 0 && high > 100 * floor;
  const y = isLog
    ? logScale(floor, high, from, to, 28)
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
      if (point === undefined) return "";
      const [, value, least = value] = point;
      return `${line.name}: ${least < value ? `${text(least)} to ` : ""}${text(value)}`;
    });
    showTooltip(event, [options.heading?.(near) ?? `step ${near}`, ...figures]);
  };
  /** @type {SVGElement} */
  const element = svg(
    "svg",
    {
      width,
      height,
      class: "pickable",
      role: "img",
      "aria-label": name,
      onpointermove,
      onpointerleave: hideTooltip,
      onclick: (event) => onPick(stepAt(event)),
    },
    low <= high && leftAxis(y, box, (tick) => text(isLog && low === 0 && tick <= floor ? 0 : tick)),
    hasBroken && svg("g", "axis", label(box.left - 8, box.top + 4, "NaN, Inf", "end")),
    svg("path", { class: "now", d: `M${x.at(step)} ${box.top}V${box.bottom}` }),
    lines.map((line) => drawLine(line, x, y, box.top)),
    callouts.map((callout) => drawCallout(callout, x, box)),
    bottomAxis(x, box, String),
  );
  return element;
}
