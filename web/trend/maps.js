// The maps of steps against layers, ranks and the bins of a histogram.

import { shadesFor } from "web/charts/heat_map.js";
import { byRanks, byUsual, byValue } from "web/trend/colourings.js";
import { ALL, BINS, DIFFERENCE, Part } from "web/trend/data.js";
import { trackMap } from "web/trend/track_map.js";
import { kindText, textOf } from "web/trend/words.js";
import { menu, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { numberText } from "web/ui/format.js";

/** @import { Finding } from "web/trend/data.js" */
/** @import { Store } from "web/trend/store.js" */

/** @type {[string, string][]} */
const COLOURS = [["usual", "change from usual"], ["value", "value"]];

/** A difference and a similarity are of both runs, and are judged as they are. @param {string} figure */
function isOfBoth(figure) {
  return figure === DIFFERENCE || figure === "sign_similarity";
}

/** @param {Store} store */
function runOf({ state }) {
  return isOfBoth(state.figure) ? 0 : state.run;
}

/** The steps of the findings that pass. @param {Store} store @param {(finding: Finding) => boolean} passes */
function flaggedSteps({ trend, state }, passes) {
  const run = isOfBoth(state.figure) ? null : trend.runNames[state.run];
  return trend.findings.filter((it) => (!it.run || it.run === run) && passes(it)).map((it) =>
    it.step
  );
}

/** @param {Store} store @param {Element} search */
export async function layersSection(store, search) {
  const { trend, state } = store;
  const { kind, figure } = state;
  const own = state.rank === ALL
    ? []
    : (await trend.tracks(Part.RANK_SERIES, kind, figure)).filter(({ rank }) =>
      rank === state.rank
    );
  const all = own.length > 0 ? own : await trend.tracks(Part.SERIES, kind, figure);
  const tracks = new Map(
    all.filter(({ run }) => run === runOf(store)).map((it) => [it.series, it]),
  );
  const rows = store.shownSeries().flatMap(({ number, label, name, chunk }) => {
    const track = tracks.get(number);
    if (track === undefined) return [];
    const flagged = flaggedSteps(
      store,
      (it) => it.series === kind && it.name === name && it.chunk === chunk,
    );
    return {
      name: label,
      track,
      choice: { series: number },
      isChosen: number === state.series,
      flagged,
    };
  });
  const isPlain = isOfBoth(figure) || state.layerColours === "value";
  const place = trend.ranks.length === 1
    ? ""
    : own.length > 0
    ? `, rank ${state.rank}`
    : ", all ranks";
  /** @type {[string, string][]} */
  const runs = trend.runNames.map((name, at) => [String(at), name]);
  return section(
    "Steps and layers",
    h(
      "div",
      "controls",
      note(`${kindText(kind)}: ${figure}${place}`),
      search,
      runs.length > 1 && !isOfBoth(figure) &&
        menu("Run", runs, String(state.run), (run) => store.change({ run: Number(run) })),
      !isOfBoth(figure) &&
        menu(
          "Colour",
          COLOURS,
          state.layerColours,
          (layerColours) => store.change({ layerColours }),
        ),
    ),
    rows.length === 0
      ? note(
        state.filter ? "No series has these words in its name." : "This run has no such series.",
      )
      : trackMap(
        store,
        "Map of steps and layers",
        rows,
        isPlain ? byValue(figure) : byUsual(),
        textOf(figure),
      ),
  );
}

/** @param {Store} store */
export async function ranksSection(store) {
  const { trend, state } = store;
  const { kind, figure } = state;
  if (trend.ranks.length < 2) return null;
  const own = await trend.tracksByRank(kind, figure, state.series);
  const tracks = (own.length > 0 ? own : await trend.tracksByRank(kind, figure, ALL))
    .filter(({ run }) => run === runOf(store)).sort((a, b) => a.rank - b.rank);
  if (tracks.length === 0) return null;
  const rows = tracks.map((track) => ({
    name: `rank ${track.rank}`,
    track,
    choice: { rank: track.rank },
    isChosen: track.rank === state.rank,
    flagged: flaggedSteps(store, ({ rank }) => rank === track.rank),
  }));
  const colouring = state.rankColours === "ranks"
    ? byRanks(tracks, state.rank === ALL ? tracks[tracks.length - 1].rank : state.rank)
    : state.rankColours === "usual"
    ? byUsual()
    : byValue(figure);
  const series = trend.series.find(({ number }) => number === tracks[0].series);
  return section(
    "Steps and ranks",
    h(
      "div",
      "controls",
      note(`${kindText(kind)}: ${figure} of ${series?.label ?? "all together"}`),
      menu(
        "Colour of ranks",
        [...COLOURS, ["ranks", "distance from other ranks"]],
        state.rankColours,
        (rankColours) => store.change({ rankColours }),
      ),
    ),
    trackMap(
      store,
      "Map of steps and ranks",
      rows,
      colouring,
      textOf(figure),
      rows.length > 8 ? 18 : 26,
    ),
  );
}

/** @param {Store} store */
export async function histogramSection(store) {
  const { trend, state } = store;
  const all = (await trend.tracks(Part.BINS, state.kind, BINS)).filter(({ run }) =>
    run === state.run
  );
  const chosen = state.series === ALL ? all[0]?.series : state.series;
  const tracks = all.filter(({ series }) => series === chosen).sort((a, b) => a.slot - b.slot);
  if (tracks.length === 0) return null;
  const bounds = trend.head.bounds.map((bound) => numberText(Math.round(bound * 100) / 100));
  const names = state.kind.startsWith("adam")
    ? [...bounds.map((bound) => `≤ ${bound}`), `> ${bounds.at(-1)}`]
    : trend.head.intervals[state.run];
  const rows = tracks.map((track, at) => ({ name: names[at] ?? "", track, choice: {} })).reverse();
  /** @param {number} share */
  const text = (share) => `${numberText(100 * share, 3)}%`;
  const colouring = {
    ...byValue(BINS),
    /** @param {number[]} values */
    shades: (values) => shadesFor(values, text, 3),
  };
  return section(
    "Histogram over the steps",
    note(
      `The share of the values of ${
        trend.series.find(({ number }) => number === chosen)?.label
      } in each bin`,
    ),
    trackMap(store, "Map of steps and bins", rows, colouring, text, rows.length > 8 ? 9 : 26),
  );
}
