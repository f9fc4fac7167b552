// A grid of cells, each in one of a few styles, and the shades that stand for numbers.

import { extent, label, pointOf } from "web/charts/scales.js";
import { shapeAt } from "web/charts/shapes.js";
import { Status } from "web/data/vocabulary.js";
import { h, svg } from "web/ui/dom.js";
import { hideTooltip, showTooltip } from "web/ui/tooltip.js";

/** @import { Children } from "web/ui/dom.js" */

/**
 * @typedef {object} Side
 * @property {number} count
 * @property {(index: number) => string} name
 * @property {string} title
 */

/**
 * @typedef {object} HeatMapOptions
 * @property {string} name
 * @property {number} width The most that it may take.
 * @property {number} height Of the cells.
 * @property {number} [widestCell]
 * @property {number} [left] The room for the names of the rows.
 * @property {Side} rows
 * @property {Side} columns
 * @property {(row: number, column: number) => string} style
 * @property {(row: number, column: number) => Children[]} describe
 * @property {(row: number, column: number, x: number, y: number, size: number) => Element | null} [sign]
 * @property {(row: number, column: number) => void} [onPick]
 * @property {number[]} [selected] Its row and column.
 * @property {number[][]} [flags] The rows and columns of cells that get a mark, however small they are.
 */

export const HEAT_MARGIN = { left: 60, bottom: 38 };
const SHADES = 8;

/**
 * Shades for values. They are logarithmic if the values are sizes that span more than a decade.
 * @param {number[]} values Infinity stands for NaN or Inf, and NaN for nothing.
 * @param {(value: number) => string} text
 */
export function shadesFor(values, text, mostDecades = 8) {
  let [low, high] = extent(values);
  const [leastSize] = extent(values, (value) => value > 0);
  const isLog = low >= 0 && high > 10 * leastSize;
  const least = low;
  if (isLog) low = Math.max(leastSize, high / 10 ** mostDecades);
  /** @param {number} value */
  const share = (value) => {
    if (high === low) return high === 0 ? 0 : 0.5;
    return isLog ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);
  };
  const swatches = Array.from({ length: SHADES }, (_, shade) => h("span", `swatch shade-${shade}`));
  return {
    /** @param {number} value */
    style(value) {
      if (!Number.isFinite(value)) return Number.isNaN(value) ? "nothing" : "broken";
      return `shade-${Math.max(0, Math.min(SHADES - 1, Math.floor(share(value) * SHADES)))}`;
    },
    legend: h(
      "ul",
      "legend",
      low <= high &&
        h(
          "li",
          "",
          least < low && "≤ ",
          text(low),
          h("span", "ramp", swatches),
          text(high),
          isLog && " (log)",
        ),
      values.includes(Infinity) && h("li", "", h("span", "swatch broken"), "NaN or Inf"),
    ),
  };
}

/** Every how-manieth index gets a label. @param {number} size Of a cell. @param {number} room */
function stride(size, room) {
  return 2 ** Math.max(0, Math.ceil(Math.log2(room / size)));
}

/** @param {HeatMapOptions} options @param {number} cellWidth @param {number} cellHeight */
function labels({ rows, columns, height, left = HEAT_MARGIN.left }, cellWidth, cellHeight) {
  const found = [];
  for (let row = 0; row < rows.count; row += stride(cellHeight, 18)) {
    found.push(label(left - 7, Math.max(9, (row + 0.5) * cellHeight + 4), rows.name(row), "end"));
  }
  const room = 14 + 7 * columns.name(columns.count - 1).length;
  for (let column = 0; column < columns.count; column += stride(cellWidth, room)) {
    found.push(
      label(left + (column + 0.5) * cellWidth, height + 15, columns.name(column), "middle"),
    );
  }
  return svg(
    "g",
    "axis",
    found,
    label(left + columns.count * cellWidth / 2, height + 33, columns.title, "middle"),
    svg(
      "g",
      { transform: `translate(11 ${height / 2}) rotate(-90)` },
      label(0, 0, rows.title, "middle"),
    ),
  );
}

/** @param {HeatMapOptions} options */
export function heatMap(options) {
  const { rows, columns, width, height, selected, flags = [], onPick } = options;
  const { left = HEAT_MARGIN.left } = options;
  const { bottom } = HEAT_MARGIN;
  const cellWidth = Math.min(options.widestCell ?? Infinity, (width - left - 10) / columns.count);
  const cellHeight = height / rows.count;
  const size = Math.min(cellWidth, cellHeight);
  const gap = size >= 14 ? 2 : 0;
  /** @param {number} row @param {number} column */
  const outline = (row, column, count = 1) =>
    `M${left + column * cellWidth + gap / 2} ${row * cellHeight + gap / 2}` +
    `h${count * cellWidth - gap}v${cellHeight - gap}h${gap - count * cellWidth}z`;

  /** @type {Map<string, string>} */
  const paths = new Map();
  const signs = [];
  for (let row = 0; row < rows.count; row++) {
    for (let column = 0; column < columns.count; column++) {
      const style = options.style(row, column);
      const first = column;
      // Narrow neighbours of one style are drawn as one.
      while (
        cellWidth < 6 && column + 1 < columns.count && options.style(row, column + 1) === style
      ) column++;
      paths.set(style, (paths.get(style) ?? "") + outline(row, first, column - first + 1));
      const x = left + (column + 0.5) * cellWidth;
      if (size >= 12) signs.push(options.sign?.(row, column, x, (row + 0.5) * cellHeight, size));
    }
  }

  /** @param {(row: number, column: number, event: MouseEvent) => void} act @returns {(event: MouseEvent) => void} */
  const onCell = (act) => (event) => {
    const { x, y } = pointOf(event, element);
    const [row, column] = [Math.floor(y / cellHeight), Math.floor((x - left) / cellWidth)];
    if (row >= 0 && row < rows.count && column >= 0 && column < columns.count) {
      act(row, column, event);
    } else hideTooltip();
  };
  const element = svg(
    "svg",
    {
      width,
      height: height + bottom,
      class: `heat-map${onPick ? " pickable" : ""}`,
      role: "img",
      "aria-label": options.name,
      onpointermove: onCell((row, column, event) =>
        showTooltip(event, options.describe(row, column))
      ),
      onpointerleave: hideTooltip,
      onclick: onPick && onCell(onPick),
    },
    svg("g", "cells", [...paths].map(([style, d]) => svg("path", { class: style, d }))),
    signs,
    selected && svg("path", { class: "selected", d: outline(selected[0], selected[1]) }),
    flags.map(([row, column]) => {
      const d = shapeAt(
        Status.CAUSE,
        left + (column + 0.5) * cellWidth,
        (row + 0.5) * cellHeight,
        6,
      );
      return svg("path", { class: "flag", d });
    }),
    labels(options, cellWidth, cellHeight),
  );
  return element;
}
