// The ways in which a map turns figures into colours.

import { shadesFor } from "web/charts/heat_map.js";
import { textOf } from "web/trend/words.js";
import { h } from "web/ui/dom.js";
import { errorText, numberText } from "web/ui/format.js";

/** @import { Track } from "web/trend/data.js" */

/**
 * @typedef {object} Colouring
 * @property {(track: Track, at: number) => number} of A cell's value, which is NaN for nothing.
 * @property {(value: number) => number} weight Of cells that share a place, the heaviest shows.
 * @property {(values: number[]) => {style: (value: number) => string, legend: Element}} shades
 * @property {(value: number) => string} text What a tooltip adds.
 */

const FACTORS = [1.5, 3, 10, 100];

/** @param {number[]} values */
function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) / 2)] ?? NaN;
}

/** @param {string} figure @returns {Colouring} */
export function byValue(figure) {
  const isLowBad = figure === "min" || figure === "sign_similarity";
  return {
    of: ({ lows, highs }, at) => isLowBad || -lows[at] > highs[at] ? lows[at] : highs[at],
    weight: (value) => isLowBad ? -value : Math.abs(value),
    shades: (values) => shadesFor(values, textOf(figure)),
    text: () => "",
  };
}

/** @param {number} ratio */
function changeStyle(ratio) {
  if (!Number.isFinite(ratio)) return Number.isNaN(ratio) ? "nothing" : "broken";
  const level = FACTORS.filter((factor) => Math.max(ratio, 1 / ratio) >= factor).length;
  return level === 0 ? "usual" : `${ratio > 1 ? "above" : "below"} level-${level}`;
}

/** Against the median magnitude of the track itself. @returns {Colouring} */
export function byUsual() {
  /** @type {Map<Track, number[]>} */
  const usuals = new Map();
  /** @param {number} ratio */
  const weight = (ratio) => Math.abs(Math.log(ratio));
  /** @param {number} ratio @param {number} usual */
  const share = (ratio, usual) => Number.isNaN(usual) ? 1 : Math.abs(ratio) / usual;
  /** @param {Float32Array} values */
  const usualOf = (values) => median([...values].map(Math.abs).filter((size) => size > 0));
  const ratios = [...FACTORS.map((factor) => 0.99 / factor).reverse(), 1, ...FACTORS];
  return {
    of(track, at) {
      if (Number.isNaN(track.highs[at])) return NaN;
      const [low, high] = usuals.get(track) ?? [usualOf(track.lows), usualOf(track.highs)];
      usuals.set(track, [low, high]);
      const [a, b] = [share(track.lows[at], low), share(track.highs[at], high)];
      return weight(a) > weight(b) ? a : b;
    },
    weight,
    shades: (values) => ({
      style: changeStyle,
      legend: h(
        "ul",
        "legend",
        h(
          "li",
          "",
          "÷100",
          h("span", "ramp", ratios.map((ratio) => h("span", `swatch ${changeStyle(ratio)}`))),
          "×100 of the row's median, in steps at 1.5, 3, 10 and 100",
        ),
        values.includes(Infinity) && h("li", "", h("span", "swatch broken"), "NaN or Inf"),
      ),
    }),
    text: (ratio) => `${numberText(ratio, 3)} times its median`,
  };
}

/** Against the median of the ranks. @param {Track[]} tracks @param {number} suspect Of two ranks, this is the one that differs. @returns {Colouring} */
export function byRanks(tracks, suspect) {
  const voters = tracks.length === 2
    ? [tracks.find(({ rank }) => rank !== suspect) ?? tracks[0]]
    : tracks;
  const medians = tracks[0].columns.map((_, at) =>
    median(voters.map(({ highs }) => highs[at]).filter(Number.isFinite))
  );
  return {
    of({ highs }, at) {
      const apart = Math.abs(highs[at] - medians[at]);
      return apart === 0 ? 0 : apart / Math.max(Math.abs(highs[at]), Math.abs(medians[at]));
    },
    weight: (value) => value,
    shades: (values) => shadesFor(values, errorText),
    text: (value) => `${errorText(value)} from the other ranks`,
  };
}
