// The first screen, and all else that the terminal says.

import { OrderPlot, PLOT_HEIGHT } from "web/charts/order_plot.js";
import { Status } from "web/data/vocabulary.js";
import { copyButton, dotted, firstFew, legend, link, note, section } from "web/ui/controls.js";
import { fill, h, sized } from "web/ui/dom.js";
import { capitalised } from "web/ui/format.js";
import { statusIcon } from "web/ui/marks.js";
import { absenceNote } from "web/views/absence.js";
import { causeCard, sourceCard, wayCard } from "web/views/cause.js";
import { exhibitViews } from "web/views/pictures.js";
import { verdictHeading } from "web/views/verdict.js";

/** @import { Report, Sheet } from "web/data/report.js" */
/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */
/** @import { Children } from "web/ui/dom.js" */

/** @param {Report} report @param {Sheet} sheet */
function plotLegend(report, { outline }) {
  const present = new Set(
    outline.status.subarray(0, outline.targetRows).filter((status, row) =>
      status !== Status.UNCHECKED || !Number.isNaN(outline.value[row])
    ),
  );
  /** @type {[Children, string][]} */
  const entries = [...present].sort().map((
    status,
  ) => [statusIcon(status), report.statusWords[status]]);
  if (report.isComparison) entries.unshift([h("span", "swatch noise"), "what noise explains"]);
  return legend(entries);
}

/** @param {Store} store @param {State} state */
async function plotCard(store, state) {
  const { report } = store;
  const title = `${report.isComparison ? "Relative error" : "Largest magnitude"} along the step`;
  const sheet = await report.sheet(report.partAt(state));
  if (sheet === null) return section(title, null, absenceNote(report, state));
  if (sheet.outline.value.every(Number.isNaN) && sheet.outline.findings.size === 0) {
    const tree = link("See the model's tree", () => store.go({ view: "model" }));
    return section(title, null, note("This step has no values to plot. ", tree));
  }
  const causes = [...sheet.outline.findings];
  const isShown = (/** @type {number[]} */ [, finding]) => finding === state.finding;
  const own = report.findings[state.finding]?.places.at;
  const options = {
    zoom: state.zoom,
    focus: own?.[0] === sheet.part.index ? own[1] : (causes.find(isShown) ?? causes[0] ?? [-1])[0],
    onPick: (/** @type {number} */ row) => store.showRecord(state, row),
    onZoom: (/** @type {number[]} */ zoom) => store.go({ zoom }),
  };
  return section(
    title,
    plotLegend(report, sheet),
    sized(PLOT_HEIGHT, (width) => new OrderPlot(report, sheet, options, width).element),
    note(
      `The records of step ${state.step}, `,
      report.head.isMerged ? "of all ranks" : `rank ${state.rank}`,
      ", in the order of execution. Click one to open it, or drag to zoom. ",
      state.zoom.length > 0 && link("Show the whole step", () => store.go({ zoom: [] })),
    ),
  );
}

/** @param {Store} store @param {State} state */
function findingsCard(store, state) {
  const { findings } = store.report;
  if (findings.length < 2) return null;
  const rows = firstFew(
    [...findings.entries()],
    Math.max(20, state.finding + 1),
    ([at, finding]) =>
      h(
        "tr",
        { "aria-current": at === state.finding && "true" },
        h("td", "", at + 1),
        h("td", "", link(dotted(finding.name), () => (store.showFinding(at), scrollTo(0, 0)))),
        h("td", "nowrap", `step ${finding.step}, rank ${finding.rank}`),
        h("td", "", finding.source),
        h("td", "", finding.message),
      ),
    (more) => h("tr", "", h("td", { colspan: 5 }, more)),
  );
  return section("Independent causes", null, h("table", "list", h("tbody", "", rows)));
}

/** @param {string[]} sentences */
function sentenceList(sentences) {
  const items = firstFew(
    sentences,
    5,
    (sentence) => h("li", "", sentence),
    (more) => h("li", "", more),
  );
  return sentences.length > 0 && h("ul", "sentences", items);
}

/** @param {Report} report */
function closingCards({ head, isComparison }) {
  const { next, notes } = head.summary;
  const names = isComparison ? ["Target", "Golden"] : ["Recording"];
  return [
    head.purpose !== "" && next !== null && section(
      "Next",
      copyButton("Copy", () => next),
      h("p", "", `${capitalised(head.purpose)}:`),
      h("pre", "", next),
    ),
    section(
      "What was checked",
      null,
      sentenceList([head.coverage, ...notes]),
      note(
        head.runs.map((run, at) => [`${names[at]}: `, h("code", "", run), ". "]),
        `Written by tensorprobe ${head.version}.`,
      ),
    ),
  ];
}

export class Overview {
  element = h("div", "page");
  #store;

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** @param {State} state */
  async show(state) {
    const store = this.#store;
    const { report } = store;
    const { findings, head: { summary: { problems }, coverage, leftOut } } = report;
    const number = findings[state.finding] ? state.finding : 0;
    const finding = findings.at(number);
    const exhibits = await exhibitViews(finding?.places.exhibits ?? []);
    fill(
      this.element,
      h(
        "div",
        "verdict",
        verdictHeading(report, finding),
        h("p", "", finding?.message ?? coverage),
      ),
      problems.length > 0 &&
        h("div", "problems", section("What could not be checked", null, sentenceList(problems))),
      finding && h("div", "two-cards", causeCard(store, number), await sourceCard(store, finding)),
      await plotCard(store, { ...state, finding: number }),
      leftOut && h("p", "banner", leftOut),
      exhibits.length > 0 && section("Inside the tensor", null, exhibits),
      finding && wayCard(store, finding),
      findingsCard(store, state),
      closingCards(report),
    );
  }
}
