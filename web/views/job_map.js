// The map of all steps and ranks.

import { HEAT_MARGIN, heatMap, shadesFor } from "web/charts/heat_map.js";
import { shapeAt } from "web/charts/shapes.js";
import { worstStatus } from "web/data/head.js";
import { Nan, Status, STATUS_KEYS } from "web/data/vocabulary.js";
import { button, facts, legend, menu, note, section } from "web/ui/controls.js";
import { h, sized, svg } from "web/ui/dom.js";
import { countText, errorText, valueText } from "web/ui/format.js";
import { nanTag, statusBadge, statusIcon } from "web/ui/marks.js";
import { absenceNote } from "web/views/absence.js";

/** @import { Part } from "web/data/head.js" */
/** @import { Report } from "web/data/report.js" */
/** @import { Sample } from "web/data/series.js" */
/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */
/** @typedef {{name: string, of: (part: Part) => number, text: (value: number) => string}} Metric */

const MOST_ROWS = 128;
const MOST_COLUMNS = 256;

/** @param {Report} report @param {Map<Part, Sample>} samples @param {string} series @returns {Record<string, Metric>} */
function metricsOf({ isComparison, statusWords }, samples, series) {
  const quantity = isComparison ? "error" : "magnitude";
  /** @param {number} value */
  const text = (value) => valueText(isComparison, value);
  /** @param {number} value */
  const sizeText = (value) => valueText(false, value);
  /** @param {Part} part */
  const norm = (part) => {
    const [max, min, , norm] = samples.get(part)?.statistics.target ?? [];
    return [max, min, norm].some((value) => !Number.isFinite(value ?? 0)) ? Infinity : norm ?? NaN;
  };
  return {
    result: { name: "Result", of: worstStatus, text: (status) => statusWords[status] },
    largest: { name: `Largest ${quantity}`, of: (part) => part.largest, text },
    median: { name: `Median ${quantity}`, of: (part) => part.median, text },
    gradient: { name: "Gradient norm", of: (part) => part.gradientNorm, text: sizeText },
    ...(series && { norm: { name: `Norm of ${series}`, of: norm, text: sizeText } }),
    ...(series && isComparison &&
      {
        error: {
          name: `Error of ${series}`,
          of: (part) => samples.get(part)?.error ?? NaN,
          text: errorText,
        },
      }),
  };
}

/** One side of the map. Where there are too many, several share a cell. @param {number[]} numbers @param {number} most @param {string} title */
function sideOf(numbers, most, title) {
  const size = Math.ceil(numbers.length / most);
  const cells = new Map(numbers.map((number, at) => [number, Math.floor(at / size)]));
  /** @param {number} cell */
  const name = (cell) => String(numbers[cell * size]);
  return { count: Math.ceil(numbers.length / size), name, title, cells, numbers, size };
}

/** @param {Store} store @param {State} state @param {Metric} metric @param {boolean} isResult */
function drawMap(store, state, metric, isResult) {
  const { head, statusWords } = store.report;
  const rows = sideOf(head.ranks, MOST_ROWS, "rank");
  const columns = sideOf(head.steps, MOST_COLUMNS, "step");
  /** @type {({part: Part, value: number} | undefined)[]} Each cell shows its worst. */
  const cells = [];
  for (const part of head.parts) {
    const at = (rows.cells.get(part.rank) ?? 0) * columns.count +
      (columns.cells.get(part.step) ?? 0);
    const value = metric.of(part);
    const other = cells[at]?.value ?? NaN;
    if (Number.isNaN(other) || value > other) cells[at] = { part, value };
  }
  const values = cells.flatMap((cell) => cell?.value ?? []);
  const shades = shadesFor(values, metric.text);
  /** @param {number} row @param {number} column */
  const cellAt = (row, column) => cells[row * columns.count + column];
  /** @param {number} row @param {number} column */
  const placeOf = (row, column) =>
    cellAt(row, column)?.part ??
      { step: columns.numbers[column * columns.size], rank: rows.numbers[row * rows.size] };
  const height = Math.max(Math.min(rows.count * 34, 272), rows.count * 3);
  const [row, column] = [rows.cells.get(state.rank), columns.cells.get(state.step)];
  const map = sized(height + HEAT_MARGIN.bottom, (width) =>
    heatMap({
      name: "Map of steps and ranks",
      width,
      height,
      widestCell: 96,
      rows,
      columns,
      selected: row === undefined || column === undefined ? undefined : [row, column],
      style(row, column) {
        const value = cellAt(row, column)?.value ?? NaN;
        return isResult && !Number.isNaN(value) ? STATUS_KEYS[value] : shades.style(value);
      },
      sign(row, column, x, y, size) {
        const status = isResult ? cellAt(row, column)?.value ?? Status.PASS : Status.PASS;
        const d = shapeAt(status, x, y, Math.min(7, size / (status === Status.CAUSE ? 3 : 5)));
        return status === Status.PASS
          ? null
          : svg("path", { class: `sign ${STATUS_KEYS[status]}`, d });
      },
      describe(row, column) {
        const { step, rank } = placeOf(row, column);
        const cell = cellAt(row, column);
        const text = cell && metric.text(cell.value);
        return [`step ${step}, rank ${rank}`, text ? `${metric.name}: ${text}` : "not known"];
      },
      onPick(row, column) {
        const { step, rank } = placeOf(row, column);
        store.change({ step, rank });
      },
    }));
  const statuses = [...new Set(values)].sort();
  return [
    map,
    isResult
      ? legend(statuses.map((status) => [statusIcon(status), statusWords[status]]))
      : shades.legend,
    rows.size * columns.size > 1 &&
    note(`Each cell shows the worst of ${rows.size * columns.size} steps and ranks.`),
  ];
}

/** @param {Store} store @param {State} state */
function partSummary(store, state) {
  const { report } = store;
  const part = report.partAt(state);
  const title = h("h3", "", `Step ${state.step}, rank ${state.rank}`);
  if (part === null) return [title, absenceNote(report, state)];
  const quantity = report.isComparison ? "error" : "magnitude";
  const causes = new Set(part.causes.map(({ row }) => row)).size;
  const counts = part.counts.flatMap((count, status) =>
    count > 0 ? `${report.statusWords[status]}: ${countText(count)}` : []
  );
  const row = part.causes[0]?.row ?? -1;
  return [
    title,
    h(
      "div",
      "tags",
      statusBadge(report, worstStatus(part)),
      part.nan >= Nan.ABSORBED && nanTag(part.nan),
    ),
    facts([
      ["Causes", causes > 0 && countText(causes)],
      ["All records", counts.reverse().map((line) => h("div", "", line))],
      [`Largest ${quantity}`, valueText(report.isComparison, part.largest)],
      [`Median ${quantity}`, valueText(report.isComparison, part.median)],
      ["Gradient norm", valueText(false, part.gradientNorm)],
    ]),
    h(
      "div",
      "controls",
      button("Open its plot", () => store.go({ view: "overview" })),
      button("Open its tree", () => store.showRecord(part, row)),
    ),
  ];
}

/** @param {Store} store @param {State} state @param {Map<Part, Sample>} samples @param {string} series */
export function jobMapSection(store, state, samples, series) {
  const metrics = metricsOf(store.report, samples, series);
  const key = Object.hasOwn(metrics, state.metric) ? state.metric : "result";
  /** @type {[string, string][]} */
  const options = Object.entries(metrics).map(([key, { name }]) => [key, name]);
  return section(
    "Steps and ranks",
    menu("Colour by", options, key, (metric) => store.change({ metric })),
    h(
      "div",
      "job-map",
      h("div", "", drawMap(store, state, metrics[key], key === "result")),
      h("div", "part", partSummary(store, state)),
    ),
  );
}
