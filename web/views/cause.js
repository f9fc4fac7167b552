// A finding: where it is, what it does, and the lines that led to it.

import { ownFrames } from "web/data/stacks.js";
import { NONE } from "web/data/unpacker.js";
import { button, dotted, facts, firstFew, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { counted, errorText } from "web/ui/format.js";
import { frameList } from "web/views/source.js";

/** @import { Finding, Taint } from "web/data/head.js" */
/** @import { Store } from "web/state/store.js" */

const MOST_FRAMES = 3;

/** @type {Record<string, string>} */
const HARMS = {
  loss: "the loss",
  update: "an updated parameter",
  gradient: "the gradients",
  output: "the model's output",
  state: "state that outlasts a step",
  result: "the last result that is recorded",
};

/** @param {number[]} ranks */
function rankList(ranks) {
  return ranks.length > 8
    ? counted(ranks.length, "rank")
    : `rank${ranks.length > 1 ? "s" : ""} ${ranks.join(", ")}`;
}

/** @param {Finding} finding */
function repeatsText({ repeats, also_ranks, rank }) {
  const ranks = (also_ranks ?? repeats?.ranks ?? []).filter((other) => other !== rank);
  return [
    repeats?.places &&
    `in ${counted(repeats.places, "other place")}, such as ${
      repeats.modules[0] || "the top level"
    }`,
    ranks.length > 0 && `on ${rankList(ranks)}`,
  ].filter(Boolean).join("; ");
}

/** @param {Finding} finding */
function reachText({ consequences, reaches }) {
  if (reaches) return HARMS[reaches];
  if (!consequences?.records) return "";
  const { records, ranks, modules } = consequences;
  return counted(records, "record") + (ranks.length > 1 ? ` on ${rankList(ranks)}` : "") +
    (modules[0] ? `, first in ${modules[0]}` : "");
}

/** @param {Store} store @param {number} number */
export function causeCard(store, number) {
  const finding = store.report.findings[number];
  return section(
    "Cause",
    button("Show in the model", () => store.showFinding(number, "model")),
    facts([
      ["Operator", finding.operator && h("code", "", dotted(finding.operator))],
      ["Record", h("code", "", dotted(finding.name))],
      ["When", `${finding.phase}, step ${finding.step}, rank ${finding.rank}`],
      [
        "Error",
        finding.error_out !== undefined && [
          `${errorText(finding.error_in)} in, `,
          h("b", "alarm", errorText(finding.error_out)),
          ` out; noise would explain ${errorText(finding.error_allowed)}`,
        ],
      ],
      ["Also", repeatsText(finding)],
      ["Affects", reachText(finding)],
    ]),
  );
}

/** @param {Store} store @param {Finding} finding */
export async function sourceCard({ report }, finding) {
  const [part, row] = finding.places.at;
  const sheet = row === NONE ? null : await report.sheet(report.head.parts[part] ?? null);
  let frames = ownFrames(sheet ? report.stacks[sheet.outline.stack[row]] : []).slice(
    0,
    MOST_FRAMES,
  );
  if (frames.length === 0 && finding.source) {
    const colon = finding.source.lastIndexOf(":");
    const [file, line] = [finding.source.slice(0, colon), Number(finding.source.slice(colon + 1))];
    frames = [{ file, line, name: "", code: finding.code, isFramework: false }];
  }
  return section(
    "Source",
    null,
    frames.length > 0 ? frameList(frames) : note("No call stack was recorded for it."),
  );
}

/** The records through which a NaN does its harm. @param {Store} store @param {Finding} finding */
export function wayCard(store, finding) {
  const { way, reaches, places } = finding;
  if (!way || way.length < 2) return null;
  /** @param {[number, Taint]} entry */
  const draw = ([at, taint]) =>
    h(
      "tr",
      "",
      h("td", "", link(dotted(taint.name), () => store.showRecord(taint, places.way[at][1]))),
      h("td", "", dotted(taint.module)),
      h("td", "nowrap", `step ${taint.step}, rank ${taint.rank}`),
      h("td", "", taint.values),
    );
  const entries = [...way.entries()];
  const rows = firstFew(
    entries.slice(0, -1),
    6,
    draw,
    (more) => h("tr", "", h("td", { colspan: 4 }, more)),
  );
  const last = draw(entries[entries.length - 1]);
  return section(
    `Its way to ${HARMS[reaches ?? "result"]}`,
    null,
    h("table", "list", h("tbody", "", rows, last)),
  );
}
