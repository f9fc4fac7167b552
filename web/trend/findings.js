// The answer, and the list of all findings.

import { Status } from "web/data/vocabulary.js";
import { copyButton, dotted, firstFew, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { capitalised, counted } from "web/ui/format.js";
import { statusIcon } from "web/ui/marks.js";

/** @import { Finding, Trend } from "web/trend/data.js" */
/** @import { Store } from "web/trend/store.js" */

const MOST_LISTED = 6;

/** @type {Record<string, [status: number, sentence: string]>} */
const VERDICTS = {
  clean: [Status.PASS, "No anomaly was found."],
  within_noise: [Status.PASS, "The runs do not part, and neither has an anomaly."],
  inconclusive: [
    Status.UNCHECKED,
    "Inconclusive: nothing was found, but not all could be checked.",
  ],
};

/** @param {Trend} trend @param {Finding} finding */
function nameOf(trend, finding) {
  return h("code", "", dotted(trend.seriesOf(finding)?.label ?? finding.name));
}

/** @param {Finding} finding */
function sequel({ step, consequences: { anomalies, last_step, ranks, names } }) {
  if (anomalies === 0) return "";
  return `With it came ${counted(anomalies, "more anomaly", "more anomalies")}` +
    (last_step > step ? `, up to step ${last_step}` : "") +
    (ranks.length > 1 ? `, on ${ranks.length} ranks` : "") +
    (names.length > 0 ? `, first in ${names.slice(0, 4).join(", ")}.` : ".");
}

/** @param {Store} store */
export function verdict({ trend, state }) {
  const finding = trend.findings[state.finding];
  if (finding === undefined) {
    const [status, sentence] = VERDICTS[trend.head.summary.verdict];
    const heading = h("h1", "", statusIcon(status), h("span", "", sentence));
    return h("div", "verdict", heading, h("p", "", trend.head.coverage));
  }
  const rank = trend.ranks.length > 1 ? ` on rank ${finding.rank}` : "";
  const run = finding.run ? ` of the ${finding.run} run` : "";
  const opening = `${capitalised(finding.title)} in step ${finding.step}${rank}${run}, at `;
  return h(
    "div",
    "verdict",
    h("h1", "", statusIcon(Status.CAUSE), h("span", "", opening, nameOf(trend, finding), ".")),
    h("p", "", finding.message),
    sequel(finding) && h("p", "note", sequel(finding)),
  );
}

/** @param {Store} store */
export function findingsSection(store) {
  const { trend, state } = store;
  /** @param {number} at */
  const row = (at) => {
    const finding = trend.findings[at];
    const name = link(capitalised(finding.title), () => store.showFinding(at));
    name.ariaLabel = `Finding ${at + 1}: ${finding.title}`;
    return h(
      "tr",
      { "aria-current": at === state.finding && "true" },
      h("td", "nowrap", `step ${finding.step}`),
      trend.ranks.length > 1 && h("td", "nowrap", `rank ${finding.rank}`),
      trend.runNames.length > 1 && h("td", "", finding.run ?? "both"),
      h("td", "", name),
      h("td", "", nameOf(trend, finding)),
    );
  };
  // The list follows the chosen finding.
  const start = Math.max(0, state.finding - MOST_LISTED + 2);
  const rows = firstFew(
    [...trend.findings.keys()].slice(start),
    MOST_LISTED,
    row,
    (more) => h("tr", "", h("td", { colspan: 5 }, more)),
  );
  return section(
    "Findings",
    note(start > 0 ? `In order, from number ${start + 1}` : "In the order in which they came"),
    h("div", "findings", h("table", "list", h("tbody", "", rows))),
  );
}

/** @param {string[]} lines */
function sentences(lines) {
  return h("ul", "sentences", firstFew(lines, 5, (line) => h("li", "", line)));
}

/** @param {Trend} trend */
export function problemsSection({ head: { summary } }) {
  return summary.problems.length > 0 &&
    h("div", "problems", section("Not checked", null, sentences(summary.problems)));
}

/** @param {Trend} trend */
export function aboutSection({ head, runNames, columns }) {
  const { runs, notes, next } = head.summary;
  const paths = runs.map(({ path }, at) => `${capitalised(runNames[at] || "run")}: ${path}`);
  const isCoarse = columns.some(([first, last]) => first < last);
  const coarse = "Neighbouring steps share a column, which keeps their extremes. " +
    "To see single steps, run trend again with --steps.";
  return section(
    "About this page",
    next && copyButton("Copy command", () => next),
    h(
      "ul",
      "sentences",
      [...paths, head.coverage, ...notes, ...head.notes, ...isCoarse ? [coarse] : []].map((line) =>
        h("li", "", line)
      ),
    ),
    next && [note("To record every operator of the first finding's step:"), h("pre", "", next)],
  );
}
