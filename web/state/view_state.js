// All that the reader has chosen. It lives in the address, so that a link restores the view.

import { NONE } from "web/data/unpacker.js";

/** @import { Report } from "web/data/report.js" */

/**
 * @typedef {object} State
 * @property {string} view
 * @property {number} finding
 * @property {number} step
 * @property {number} rank
 * @property {number} row The selected record.
 * @property {number} group The selected branch, if that has no record.
 * @property {number} depth Branches above this depth are open,
 * @property {number[]} toggled and for these it is the other way round.
 * @property {string} query
 * @property {string[]} filters
 * @property {number[]} zoom The first and last row in the plot, or nothing for all.
 * @property {string} metric Of the job's map.
 * @property {string} module Whose statistics are followed over the steps,
 * @property {string} tensor and which of its tensors. Empty until one is chosen.
 * @property {string[]} pairs Made by hand: each a file, a target's name and a golden one.
 */

export const VIEWS = { overview: "Overview", model: "Model", job: "Across the job" };
export const OPEN_DEPTH = 2;
export const ANY_DEPTH = 999;

/** The view of a link that says nothing. @param {Report} report @returns {State} */
export function firstState(report) {
  const { parts, steps, ranks, summary } = report.head;
  const [index, row] = report.findings[0]?.places.at ?? [0, NONE];
  const place = parts[index] ?? report.findings[0] ?? { step: steps[0] ?? 0, rank: ranks[0] ?? 0 };
  return {
    view: "overview",
    finding: 0,
    step: place.step,
    rank: place.rank,
    row,
    group: NONE,
    depth: OPEN_DEPTH,
    toggled: [],
    query: "",
    filters: [],
    zoom: [],
    metric: ["within_noise", "clean"].includes(summary.verdict) ? "largest" : "result",
    module: "",
    tensor: "",
    pairs: [],
  };
}

/** @param {State} state @param {State} first */
export function toFragment(state, first) {
  const fields = new URLSearchParams();
  for (const [key, value] of Object.entries(state)) {
    if (key === "pairs") { for (const text of state.pairs) fields.append(key, text); }
    else if (String(value) !== String(first[/** @type {keyof State} */ (key)])) {
      fields.set(key, Array.isArray(value) ? value.join(".") : String(value));
    }
  }
  return `#${fields}`;
}

/** What cannot be understood keeps its first value. @param {string} fragment @param {State} first @returns {State} */
export function fromFragment(fragment, first) {
  const fields = new URLSearchParams(fragment.slice(1));
  /** @param {string} text */
  const isInteger = (text) => /^-?\d{1,15}$/.test(text);
  /** @param {"finding" | "step" | "rank" | "row" | "group" | "depth"} key */
  const integer = (key) => isInteger(fields.get(key) ?? "") ? Number(fields.get(key)) : first[key];
  /** @param {string} key */
  const words = (key) => (fields.get(key) ?? "").split(".").filter(Boolean);
  const view = fields.get("view") ?? "";
  return {
    view: Object.hasOwn(VIEWS, view) ? view : first.view,
    finding: integer("finding"),
    step: integer("step"),
    rank: integer("rank"),
    row: integer("row"),
    group: integer("group"),
    depth: integer("depth"),
    toggled: words("toggled").filter(isInteger).map(Number),
    query: fields.get("query") ?? "",
    filters: words("filters"),
    zoom: words("zoom").filter(isInteger).map(Number),
    metric: fields.get("metric") ?? first.metric,
    module: fields.get("module") ?? "",
    tensor: fields.get("tensor") ?? "",
    pairs: fields.getAll("pairs"),
  };
}
