// Figures over the steps, with both runs in one chart.

import { lineChart } from "web/charts/line_chart.js";
import { ALL, DIFFERENCE, Part } from "web/trend/data.js";
import { columnOf } from "web/trend/store.js";
import { kindText, stepsText, textOf } from "web/trend/words.js";
import { legend, menu, note, section } from "web/ui/controls.js";
import { h, sized } from "web/ui/dom.js";

/** @import { Line } from "web/charts/line_chart.js" */
/** @import { Track } from "web/trend/data.js" */
/** @import { Store } from "web/trend/store.js" */

const HEIGHT = 200;
const MOST_CALLOUTS = 30;
const STYLES = ["target", "golden"];

/** @param {Store} store @param {Track} track @param {string} name @param {string} style @returns {Line} */
function lineOf(store, { columns, lows, highs, broken }, name, style) {
  /** @type {Line["points"]} */
  const points = [];
  for (const at of store.shownColumns(columns)) {
    if (!Number.isNaN(highs[at])) points.push([columns[at][0], highs[at], lows[at]]);
    if (broken[at]) points.push([columns[at][0], NaN]);
  }
  return { name, style, points };
}

/** @param {Store} store @param {string} kind @param {string} figure @param {number} series */
async function chartOf(store, kind, figure, series) {
  const { trend, state } = store;
  const whole = (await trend.tracks(Part.SERIES, kind, figure)).filter((it) =>
    it.series === series
  );
  const own = state.rank === ALL
    ? []
    : (await trend.tracksByRank(kind, figure, series)).filter(({ rank }) => rank === state.rank);
  const tracks = own.length > 0 ? own : whole;
  const place = trend.ranks.length === 1 ? "" : own.length > 0 ? `rank ${state.rank}` : "all ranks";
  const lines = tracks.toSorted((a, b) => a.run - b.run).map((track) => {
    const run = figure === DIFFERENCE ? "" : trend.runNames[track.run];
    const name = [run, place].filter(Boolean).join(", ") || figure;
    return lineOf(store, track, name, figure === DIFFERENCE ? "apart" : STYLES[track.run]);
  });
  const behind = own.length > 0 ? whole.map((track) => lineOf(store, track, "", "other")) : [];
  if (lines.every(({ points }) => points.length === 0)) {
    return [note(`It has no ${figure} in these steps.`)];
  }
  const { columns } = tracks[0];
  const steps = store.shownColumns(columns).map((at) => columns[at][0]);
  const last = columns[columnOf(columns, steps[steps.length - 1])][1];
  const callouts = trend.findings
    .map(({ step, title }, at) => ({ step, text: at === state.finding ? title : "" }))
    .filter(({ step, text }, at) =>
      step >= steps[0] && step <= last && (text || at < MOST_CALLOUTS)
    )
    .map(({ step, text }) => ({
      step: columns[columnOf(columns, step)][0],
      text: text && `step ${step}: ${text}`,
    }));
  const chart = sized(HEIGHT, (width) =>
    lineChart({
      name: `${figure} over the steps`,
      lines: [...behind, ...lines],
      steps,
      step: columns[columnOf(columns, state.step)][0],
      text: textOf(figure),
      height: HEIGHT,
      putsZeroLow: true,
      callouts,
      heading: (step) => stepsText(columns[columnOf(columns, step)]),
      onPick: (step) => store.change({ step }),
    }, width));
  /** @type {[Element, string][]} */
  const keys = lines.map(({ name, style }) => [h("span", `stroke-key ${style}`), name]);
  if (behind.length > 0) keys.push([h("span", "swatch other"), "range of all ranks"]);
  return [chart, legend(keys)];
}

/** @param {Store} store */
export async function seriesSection(store) {
  const { trend, state } = store;
  const figure = state.figure === DIFFERENCE ? trend.figuresOf(state.kind)[0] : state.figure;
  /** @type {[string, string][]} */
  const options = store.shownSeries().map(({ number, label }) => [String(number), label]);
  options.unshift([String(ALL), "all together"]);
  return section(
    `${kindText(state.kind)}: ${figure}`,
    menu("Series", options, String(state.series), (it) => store.change({ series: Number(it) })),
    await chartOf(store, state.kind, figure, state.series),
  );
}

/** @param {Store} store */
export async function differenceSection(store) {
  const { kind, series } = store.state;
  if (!store.trend.figuresOf(kind).includes(DIFFERENCE)) return null;
  return section(
    "Difference between the runs",
    note(series === ALL ? "The largest of this kind" : "In this series"),
    await chartOf(store, kind, DIFFERENCE, series),
  );
}

/** @param {Store} store */
export async function gradientSection(store) {
  const { trend, state } = store;
  const kind = ["grad_reduced", "grad_unreduced"].find((it) =>
    trend.figuresOf(it).includes("norm")
  );
  const isShown = state.kind === kind && state.series === ALL &&
    ["norm", DIFFERENCE].includes(state.figure);
  if (kind === undefined || isShown) return null;
  return section(
    "Total gradient norm",
    note(
      kind === "grad_reduced"
        ? "Of all monitored weights"
        : "Of all monitored weights, before reduction",
    ),
    await chartOf(store, kind, "norm", ALL),
  );
}
