// What the reader has chosen, and the moves that change it.

import { AddressStore } from "web/state/address_store.js";
import { ALL, DIFFERENCE, Part } from "web/trend/data.js";

/** @import { Column, Trend } from "web/trend/data.js" */

/**
 * @typedef {object} State
 * @property {number} finding
 * @property {string} kind
 * @property {string} figure
 * @property {number} series
 * @property {number} run
 * @property {number} rank
 * @property {number} step
 * @property {number} zoom How many times the range of steps has been halved.
 * @property {string} filter
 * @property {string} layerColours
 * @property {string} rankColours
 */

const LEAST_COLUMNS = 12;

/** @param {Trend} trend @param {number} finding @returns {Partial<State>} */
function placeOf(trend, finding) {
  const found = trend.findings[finding];
  if (found === undefined) return {};
  const { kind, series, step, rank, run } = found;
  // In a large job, a single rank has room for far fewer columns than all together.
  const hasFineRanks = 2 * trend.head.columns[Part.RANK_SERIES].length >= trend.columns.length;
  const hasStopped = kind === "stalled" && series === "param_updated";
  return {
    finding,
    kind: series,
    figure: kind === "parting" ? DIFFERENCE : hasStopped ? "update_ratio" : "norm",
    series: trend.seriesOf(found)?.number ?? ALL,
    run: run === "golden" ? 1 : 0,
    rank: hasFineRanks ? rank : ALL,
    step,
    filter: "",
    rankColours: kind === "drift" ? "ranks" : "value",
  };
}

/** Whatever an address says, the state names things that exist. @param {Trend} trend @param {State} state @returns {State} */
function settled(trend, state) {
  const kind =
    [state.kind, "grad_reduced", ...trend.kinds].find((it) => trend.kinds.includes(it)) ?? "";
  const figures = trend.figuresOf(kind);
  const chosen = trend.series.find(({ number }) => number === state.series);
  const series = trend.series.find((it) => it.kind === kind && it.label === chosen?.label);
  const mostZoom = Math.max(0, Math.floor(Math.log2(trend.columns.length / LEAST_COLUMNS)));
  const [first, last] = [trend.columns.at(0)?.[0] ?? 0, trend.columns.at(-1)?.[1] ?? 0];
  return {
    ...state,
    kind,
    finding: trend.findings[state.finding] ? state.finding : 0,
    figure: figures.includes(state.figure) ? state.figure : figures[0] ?? "",
    series: series?.number ?? ALL,
    run: state.run === 1 && trend.runNames.length > 1 ? 1 : 0,
    rank: trend.ranks.length > 1 && trend.ranks.includes(state.rank) ? state.rank : ALL,
    step: Math.min(last, Math.max(first, state.step)),
    zoom: Math.min(mostZoom, Math.max(0, state.zoom)),
  };
}

/** The column that holds the step, or else the one after it. @param {Column[]} columns @param {number} step */
export function columnOf(columns, step) {
  const at = columns.findIndex(([, last]) => last >= step);
  return at < 0 ? columns.length - 1 : at;
}

/** @extends {AddressStore<State>} */
export class Store extends AddressStore {
  /** @param {Trend} trend */
  constructor(trend) {
    const start = settled(trend, {
      finding: 0,
      kind: "",
      figure: "norm",
      series: ALL,
      run: 0,
      rank: ALL,
      step: 0,
      zoom: 0,
      filter: "",
      layerColours: trend.columns.length < 3 ? "value" : "usual",
      rankColours: "value",
      ...placeOf(trend, 0),
    });
    /** @param {string} fragment */
    const fromFragment = (fragment) => {
      const given = new URLSearchParams(fragment.slice(1));
      const entries = Object.entries(start).map(([key, value]) => {
        const text = given.get(key) ?? String(value);
        if (typeof value === "string") return [key, text];
        return [key, Number.isInteger(Number(text)) ? Number(text) : value];
      });
      return settled(trend, Object.fromEntries(entries));
    };
    /** @param {State} state */
    const toFragment = (state) => {
      const changed = Object.entries(state)
        .filter(([key, value]) => value !== start[/** @type {keyof State} */ (key)]);
      return `#${new URLSearchParams(changed.map(([key, value]) => [key, String(value)]))}`;
    };
    super(fromFragment, toFragment);
    this.trend = trend;
  }

  /** @override @param {Partial<State>} changes */
  changed(changes) {
    return settled(this.trend, { ...this.state, ...changes });
  }

  /** @param {number} finding Counted round and round. */
  showFinding(finding) {
    const { length } = this.trend.findings;
    if (length > 0) this.go(placeOf(this.trend, (finding + length) % length));
  }

  /** @param {number} by */
  moveStep(by) {
    const { columns } = this.trend;
    const column = columns[columnOf(columns, this.state.step) + by];
    if (column) this.change({ step: column[0] });
  }

  /** @param {number} by */
  moveSeries(by) {
    const numbers = [ALL, ...this.shownSeries().map(({ number }) => number)];
    this.change({ series: numbers[numbers.indexOf(this.state.series) + by] ?? this.state.series });
  }

  shownSeries() {
    const { kind, filter } = this.state;
    const words = filter.toLowerCase().split(/\s+/);
    return this.trend.series.filter((it) =>
      it.kind === kind && words.every((word) => it.label.toLowerCase().includes(word))
    );
  }

  /** The places of those of the columns that the zoom shows. @param {Column[]} columns */
  shownColumns(columns) {
    const all = this.trend.columns;
    const count = Math.ceil(all.length / 2 ** this.state.zoom);
    const middle = columnOf(all, this.state.step);
    const start = Math.max(0, Math.min(all.length - count, middle - Math.floor(count / 2)));
    const [first, last] = [all[start][0], all[start + count - 1][1]];
    return [...columns.keys()].filter((at) => columns[at][1] >= first && columns[at][0] <= last);
  }
}
