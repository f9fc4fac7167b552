// The whole job: a map of its steps and ranks, and one module's statistics over the steps.

import { LINE_CHART_HEIGHT, lineChart } from "web/charts/line_chart.js";
import { listSeries, readSeries } from "web/data/series.js";
import { hasPiece } from "web/data/unpacker.js";
import { STATISTICS } from "web/data/vocabulary.js";
import { legend, menu, note, section } from "web/ui/controls.js";
import { fill, h, sized } from "web/ui/dom.js";
import { capitalised, errorText, numberText } from "web/ui/format.js";
import { jobMapSection } from "web/views/job_map.js";

/** @import { Line } from "web/charts/line_chart.js" */
/** @import { Part } from "web/data/head.js" */
/** @import { Sample } from "web/data/series.js" */
/** @import { Store } from "web/state/store.js" */
/** @import { State } from "web/state/view_state.js" */

const MOST_OTHER_RANKS = 15;
const TOP_LEVEL = "(top level)";
const FIRST_TENSORS = ["loss", "output", "gradient of output"];
const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** The chosen module, or else the finding's, or the nearest around it that has statistics. @param {Map<string, Set<string>>} modules @param {State} state @param {string} suspect */
function chooseSeries(modules, state, suspect) {
  let module = state.module || state.tensor ? state.module : suspect;
  while (!modules.has(module) && module !== "") {
    module = module.slice(0, Math.max(0, module.lastIndexOf(".")));
  }
  if (!modules.has(module)) module = [...modules.keys()][0] ?? "";
  const own = modules.get(module) ?? new Set();
  const tensors = [...new Set([...FIRST_TENSORS.filter((tensor) => own.has(tensor)), ...own])];
  return { module, tensors, tensor: own.has(state.tensor) ? state.tensor : tensors[0] ?? "" };
}

/** @param {Store} store @param {State} state @param {Map<Part, Sample>} samples */
function charts(store, state, samples) {
  const { head, isComparison } = store.report;
  const byRank = new Map(head.ranks.map((rank) => [rank, /** @type {[Part, Sample][]} */ ([])]));
  for (const entry of [...samples].sort(([a], [b]) => a.step - b.step)) {
    byRank.get(entry[0].rank)?.push(entry);
  }
  const others = head.ranks.filter((rank) => rank !== state.rank && byRank.get(rank)?.length).slice(
    0,
    MOST_OTHER_RANKS,
  );
  /** @param {number} rank @param {string} name @param {string} style @param {(sample: Sample) => number | null} figure @returns {Line} */
  const line = (rank, name, style, figure) => ({
    name,
    style,
    points: (byRank.get(rank) ?? []).flatMap(([{ step }, sample]) => {
      const value = figure(sample);
      return value === null ? [] : [/** @type {[number, number]} */ ([step, value])];
    }),
  });
  /** @param {string} name @param {(value: number) => string} text @param {(sample: Sample) => number | null} target @param {(sample: Sample) => number | null} golden */
  const chart = (name, text, target, golden = () => null) => {
    const lines = [
      ...others.map((rank) => line(rank, "", "other", target)),
      line(state.rank, "golden", "golden", golden),
      line(state.rank, isComparison ? "target" : name.toLowerCase(), "target", target),
    ];
    const options = {
      name,
      lines,
      text,
      steps: head.steps,
      step: state.step,
      onPick: (/** @type {number} */ step) => store.change({ step }),
    };
    return lines.some(({ points }) => points.length > 0) &&
      h(
        "figure",
        "",
        h("figcaption", "", h("b", "", name)),
        sized(LINE_CHART_HEIGHT, (width) => lineChart(options, width)),
      );
  };
  const isScalar = [...samples.values()].every(({ statistics: { target: [max, min, , norm] } }) =>
    Object.is(max, min) && Object.is(Math.abs(max ?? 0), norm)
  );
  const keys = [["target", `${isComparison ? "target, " : ""}rank ${state.rank}`]];
  if (isComparison) keys.push(["golden", "golden"]);
  if (others.length > 0) {
    keys.push([
      "other",
      others.length < head.ranks.length - 1 ? `${others.length} other ranks` : "other ranks",
    ]);
  }
  return [
    legend(keys.map(([style, word]) => [h("span", `stroke-key ${style}`), word])),
    h(
      "div",
      "small-charts",
      isComparison &&
        chart("Relative error", errorText, ({ error }) => Number.isNaN(error) ? null : error),
      (isScalar ? ["max"] : ["norm", "mean", "max", "min"]).map((name) => {
        const at = STATISTICS.indexOf(name);
        return chart(
          isScalar ? "Value" : capitalised(name),
          numberText,
          ({ statistics }) => statistics.target[at],
          ({ statistics }) => statistics.golden[at],
        );
      }),
    ),
  ];
}

export class JobView {
  element = h("div", "page");
  #store;
  #series = { key: "", samples: /** @type {Map<Part, Sample>} */ (new Map()) };

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** @param {State} state */
  async show(state) {
    const store = this.#store;
    const { report } = store;
    const { parts } = report.head;
    if (parts.length < 2) {
      const text =
        "This view needs more than one step or rank. Record several, as with --step 0-9, and name the dump's root.";
      return fill(this.element, section("Steps and ranks", null, note(text)));
    }
    const kept = parts.filter((part) => hasPiece(part.series));
    const ofRank = kept.filter((part) => part.rank === state.rank);
    const typical = [kept[0], ofRank[0], ofRank.at(-1), report.partAt(state)].flatMap((part) =>
      part ?? []
    );
    const modules = await listSeries(report, [...new Set(typical)]);
    const { module, tensor, tensors } = chooseSeries(
      modules,
      state,
      report.findings[state.finding]?.module ?? "",
    );
    const key = JSON.stringify([module, tensor]);
    if (key !== this.#series.key) {
      this.#series = { key, samples: await readSeries(report, module, tensor) };
    }
    const { samples } = this.#series;
    const paths = [...modules.keys()].sort(byNumbers);
    /** @param {string} module */
    const chooseModule = (module) =>
      store.change({
        module,
        tensor: chooseSeries(modules, { ...state, module, tensor }, "").tensor,
      });
    const menus = tensor !== "" && h(
      "div",
      "controls",
      menu("Module", paths.map((path) => [path, path || TOP_LEVEL]), module, chooseModule),
      menu(
        "Tensor",
        tensors.map((name) => [name, name]),
        tensor,
        (tensor) => store.change({ module, tensor }),
      ),
    );
    fill(
      this.element,
      jobMapSection(store, state, samples, tensor && [module, tensor].filter(Boolean).join(": ")),
      section(
        "A module over the steps",
        menus,
        tensor === ""
          ? note("The report has no statistics of modules.")
          : charts(store, state, samples),
        kept.length < parts.length &&
          note(
            `The report had room for the statistics of ${kept.length} of ${parts.length} steps and ranks.`,
          ),
      ),
    );
  }
}
