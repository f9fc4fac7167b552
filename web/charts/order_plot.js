// Each record's error, or else its magnitude, in the order of execution.

import { noiseBand } from "web/charts/noise_band.js";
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
import { NONE } from "web/data/unpacker.js";
import { Kind, Status, STATUS_KEYS } from "web/data/vocabulary.js";
import { svg } from "web/ui/dom.js";
import { countText, errorText, numberText, valueText } from "web/ui/format.js";
import { hideTooltip, showTooltip } from "web/ui/tooltip.js";

/** @import { Report, Sheet } from "web/data/report.js" */

/**
 * @typedef {object} PlotOptions
 * @property {number[]} zoom
 * @property {number} focus The row to point out.
 * @property {(row: number) => void} onPick
 * @property {(zoom: number[]) => void} onZoom
 */

export const PLOT_HEIGHT = 300;
const LANE = 20;
const MOST_DECADES = 12;
const REACH = 16;

export class OrderPlot {
  #report;
  #sheet;
  #options;
  #box;
  #first;
  #end;
  #x;
  #y;
  #hasNan;
  #hasZero;

  /** @param {Report} report @param {Sheet} sheet @param {PlotOptions} options @param {number} width */
  constructor(report, sheet, options, width) {
    this.#report = report;
    this.#sheet = sheet;
    this.#options = options;
    const { outline } = sheet;
    const [first = 0, last = Infinity] = options.zoom;
    this.#first = Math.max(0, Math.min(first, outline.targetRows - 1));
    this.#end = Math.max(this.#first + 1, Math.min(last + 1, outline.targetRows));
    const box = this.#box = { left: 72, right: width - 16, top: 24, bottom: PLOT_HEIGHT - 26 };
    this.#x = linearScale(this.#first - 0.5, this.#end - 0.5, box.left + 8, box.right - 8, 110, 1);

    const values = outline.value.subarray(this.#first, this.#end);
    this.#hasNan = values.includes(Infinity);
    this.#hasZero = values.includes(0);
    const limits = outline.limit.subarray(this.#first, this.#end);
    const [least, most] = extent(values, (value) => value > 0);
    const [, limit] = extent(limits, (value) => value > 0 && (value < 1 || !report.isComparison));
    const high = Math.max(most, limit) > 0 ? Math.max(most, limit) * 1.3 : 1;
    const [tightest] = extent(limits, (value) => value > 0);
    const low = Math.max(Math.min(least, tightest / 2, high / 1000), high / 10 ** MOST_DECADES);
    const top = box.top + 8 + (this.#hasNan ? LANE : 0);
    this.#y = logScale(low, high, box.bottom - 8 - (this.#hasZero ? LANE : 0), top, 26);

    const name = report.isComparison ? "Error" : "Magnitude";
    this.element = svg(
      "svg",
      {
        width,
        height: PLOT_HEIGHT,
        class: "order-plot",
        role: "img",
        "aria-label": `${name} of each record`,
      },
      report.isComparison && this.#noise(),
      this.#passes(),
      this.#axes(),
      !report.isComparison && limit > 0 && this.#float16(limit),
      this.#points(),
      this.#callout(),
    );
    this.#listen();
  }

  /** @param {number} value */
  #heightOf(value) {
    if (value === Infinity) return this.#box.top + LANE / 2;
    return value === 0 ? this.#box.bottom - LANE / 2 : this.#y.at(value);
  }

  /** @param {number} x */
  #rowAt(x) {
    const share = (x - this.#x.at(this.#first - 0.5)) / (this.#box.right - this.#box.left - 16);
    const row = this.#first + Math.floor(share * (this.#end - this.#first));
    return Math.max(this.#first, Math.min(this.#end - 1, row));
  }

  #axes() {
    const box = this.#box;
    /** @param {number} tick */
    const text = (tick) => this.#report.isComparison ? errorText(tick) : numberText(tick, 2);
    /** @param {number} value @param {string} name */
    const lane = (value, name) => label(box.left - 8, this.#heightOf(value) + 4, name, "end");
    return [
      leftAxis(this.#y, box, text),
      bottomAxis(this.#x, box, (tick) => countText(tick + 0)),
      svg("g", "axis", this.#hasNan && lane(Infinity, "NaN, Inf"), this.#hasZero && lane(0, "0")),
    ];
  }

  #passes() {
    const { tree, outline } = this.#sheet;
    const starts = [...tree.passes.keys()].map((branch) => {
      // msprobe may list a parameter's gradient long before its pass.
      const [row] = extent(
        tree.row.subarray(branch, tree.end[branch]),
        (row) =>
          row !== NONE && outline.hasTarget(row) && outline.kind[row] !== Kind.PARAMETER_GRADIENTS,
      );
      return { branch, row };
    }).filter(({ row }) => row < this.#end).sort((a, b) => a.row - b.row);
    const { top, bottom, left, right } = this.#box;
    return starts.flatMap(({ branch, row }, at) => {
      const next = starts[at + 1]?.row ?? Infinity;
      const from = row <= this.#first ? left : this.#x.at(row - 0.5);
      const width = Math.min(right, this.#x.at(next - 0.5)) - from;
      if (next <= this.#first || width < 3) return [];
      const name = tree.passName(branch);
      const fitting = [name, name.replace(", micro-step", "")].find((text) =>
        text.length * 6.5 + 8 < width
      );
      return svg(
        "g",
        "pass-span",
        from > left && svg("path", { d: `M${Math.round(from) + 0.5} ${top - 18}V${bottom}` }),
        fitting && label(from + (from > left ? 6 : 0), top - 7, fitting),
      );
    });
  }

  #noise() {
    const { left, right, bottom } = this.#box;
    const count = Math.max(
      1,
      Math.min(Math.round((right - left) / 10), (this.#end - this.#first) >> 1),
    );
    const limits = noiseBand(this.#sheet.outline, this.#first, this.#end, count);
    const steps = limits.map((limit, at) => {
      const height = limit > 0 ? this.#y.at(limit) : bottom;
      return `V${height}H${left + (at + 1) * (right - left) / count}`;
    });
    const edge = steps.join("");
    return [
      svg("path", { class: "noise", d: `M${left} ${bottom}${edge}V${bottom}z` }),
      svg("path", { class: "noise-edge", d: `M${left} ${edge.slice("V".length)}` }),
    ];
  }

  /** @param {number} limit */
  #float16(limit) {
    const y = this.#y.at(limit);
    const { left, right } = this.#box;
    return svg(
      "g",
      "limit",
      svg("path", { d: `M${left} ${y}H${right}` }),
      label(right - 4, y + 14, "the most that float16 holds", "end"),
    );
  }

  // A path for each status, with at most one shape in each square of two pixels.
  #points() {
    const { outline } = this.#sheet;
    const count = this.#end - this.#first;
    const radius = count > 5000 ? 1.3 : count > 600 ? 1.8 : count > 120 ? 2.4 : 3.2;
    const paths = STATUS_KEYS.map(() => "");
    const taken = new Set();
    for (let row = this.#first; row < this.#end; row++) {
      const status = outline.status[row];
      const hasValue = !Number.isNaN(outline.value[row]);
      if (!hasValue && status !== Status.UNMATCHED) continue;
      const x = Math.round(this.#x.at(row));
      const y = hasValue ? Math.round(this.#heightOf(outline.value[row])) : this.#box.bottom;
      const square = ((x >> 1) * PLOT_HEIGHT + (y >> 1)) * STATUS_KEYS.length + status;
      if (taken.has(square)) continue;
      taken.add(square);
      paths[status] += hasValue
        ? shapeAt(status, x, y, status === Status.CAUSE ? 5.5 : radius)
        : `M${x - 1} ${y}v-6h2v6z`;
    }
    return paths.map((d, status) =>
      d !== "" && svg("path", { class: `points ${STATUS_KEYS[status]}`, d })
    );
  }

  // A record of the golden run alone stands where the target's record before it does.
  #placeOfFocus() {
    const { tree, outline } = this.#sheet;
    const { focus } = this.#options;
    if (!outline.findings.has(focus)) return NONE;
    let branch = tree.branchOf[focus];
    while (branch > 0 && (tree.row[branch] === NONE || !outline.hasTarget(tree.row[branch]))) {
      branch--;
    }
    return Math.max(0, tree.row[branch]);
  }

  #callout() {
    const place = this.#placeOfFocus();
    if (place < this.#first || place >= this.#end) return null;
    const { outline } = this.#sheet;
    const { focus } = this.#options;
    const { left, right, top, bottom } = this.#box;
    const value = outline.value[focus];
    const x = this.#x.at(place);
    const y = Number.isNaN(value) ? top + LANE / 2 : this.#heightOf(value);
    const subject = outline.subject[focus].slice(-40);
    const text = [subject, valueText(this.#report.isComparison, value)].filter(Boolean).join(": ");
    // What differs lies to the right, so the words go to the left if they can.
    const width = text.length * 7.5 + 14;
    const isLeft = x - left > width || x > (left + right) / 2;
    const height = isLeft
      ? this.#freeHeight(x - width, x - 8, y)
      : this.#freeHeight(x, x + width, y);
    return svg(
      "g",
      "callout",
      svg("path", { class: "stem", d: `M${x} ${bottom}V${Math.min(y, height)}` }),
      svg("path", { class: "head", d: shapeAt(Status.CAUSE, x, y, 8) }),
      label(x + (isLeft ? -14 : 14), height + 4, text, isLeft ? "end" : ""),
    );
  }

  /** The height nearest to `y` at which words would hide no point. @param {number} from @param {number} to @param {number} y */
  #freeHeight(from, to, y) {
    const values = this.#sheet.outline.value.subarray(this.#rowAt(from) + 1, this.#rowAt(to));
    const taken = values.map((value) => this.#heightOf(value));
    const { top, bottom } = this.#box;
    /** @param {number} height */
    const isFree = (height) =>
      height > top && height < bottom - 8 && !taken.some((other) => Math.abs(other - height) < 10);
    return [0, -16, 16, -32, 32, 48, 64, 80].map((shift) => y + shift).find(isFree) ?? y;
  }

  /** @param {MouseEvent} event */
  #nearest(event) {
    const { outline } = this.#sheet;
    const { x, y } = pointOf(event, this.element);
    let nearest = NONE;
    let least = REACH;
    for (let row = this.#rowAt(x - REACH); row <= this.#rowAt(x + REACH); row++) {
      const away = Math.hypot(this.#x.at(row) - x, this.#heightOf(outline.value[row]) - y);
      const distance = outline.status[row] === Status.CAUSE ? away - 6 : away;
      if (distance < least) [nearest, least] = [row, distance];
    }
    return nearest;
  }

  /** @param {number} row */
  #describe(row) {
    const { outline } = this.#sheet;
    const { isComparison, statusWords } = this.#report;
    const value = valueText(isComparison, outline.value[row]);
    const word = statusWords[outline.status[row]];
    const limit = errorText(outline.limit[row]);
    return [
      outline.name[row],
      outline.module[row],
      isComparison ? `${word}: error ${value}, limit ${limit}` : `largest magnitude: ${value}`,
    ];
  }

  #listen() {
    const { element } = this;
    const { top, bottom } = this.#box;
    const ring = svg("circle", { class: "ring", r: 0 });
    const stretch = svg("rect", { class: "stretch", y: top, height: bottom - top, width: 0 });
    element.append(ring, stretch);
    let pressed = NaN;
    element.onpointerdown = (event) => {
      if (event.button !== 0) return;
      pressed = pointOf(event, element).x;
      element.setPointerCapture(event.pointerId);
    };
    element.onpointermove = (event) => {
      const { x } = pointOf(event, element);
      const isDragging = Math.abs(x - pressed) > 5;
      stretch.setAttribute("x", String(isDragging ? Math.min(x, pressed) : 0));
      stretch.setAttribute("width", String(isDragging ? Math.abs(x - pressed) : 0));
      const row = isDragging ? NONE : this.#nearest(event);
      ring.setAttribute("r", row === NONE ? "0" : "7");
      element.style.cursor = row === NONE ? "crosshair" : "pointer";
      if (row === NONE) return hideTooltip();
      ring.setAttribute("cx", String(this.#x.at(row)));
      ring.setAttribute("cy", String(this.#heightOf(this.#sheet.outline.value[row])));
      showTooltip(event, this.#describe(row));
    };
    element.onpointerup = (event) => {
      const { x } = pointOf(event, element);
      const from = pressed;
      pressed = NaN;
      stretch.setAttribute("width", "0");
      if (Math.abs(x - from) > 5) {
        this.#options.onZoom([this.#rowAt(Math.min(x, from)), this.#rowAt(Math.max(x, from))]);
      } else if (!Number.isNaN(from) && this.#nearest(event) !== NONE) {
        this.#options.onPick(this.#nearest(event));
      }
    };
    element.onpointerleave = () => {
      ring.setAttribute("r", "0");
      hideTooltip();
    };
  }
}
