// A heat map with a row for each track and a column for each step. Where there are too many, several
// share a cell, which shows the most extreme.

import { HEAT_MARGIN, heatMap } from "web/charts/heat_map.js";
import { columnOf } from "web/trend/store.js";
import { stepsText } from "web/trend/words.js";
import { note } from "web/ui/controls.js";
import { h, sized } from "web/ui/dom.js";

/** @import { Colouring } from "web/trend/colourings.js" */
/** @import { Track } from "web/trend/data.js" */
/** @import { State, Store } from "web/trend/store.js" */

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {Track} track
 * @property {Partial<State>} choice What a click on it chooses.
 * @property {boolean} [isChosen]
 * @property {number[]} [flagged] The steps of its findings.
 */

const MOST_ROWS = 216;
const MOST_COLUMNS = 512;
const MOST_LETTERS = 44;

/** @param {string} name */
function shortened(name) {
  return name.length > MOST_LETTERS ? `…${name.slice(1 - MOST_LETTERS)}` : name;
}

/**
 * @param {Store} store @param {string} name @param {Row[]} rows At least one.
 * @param {Colouring} colouring @param {(value: number) => string} text
 */
export function trackMap(store, name, rows, colouring, text, rowHeight = 18) {
  const { columns } = rows[0].track;
  const shown = store.shownColumns(columns);
  const [tall, wide] = [Math.ceil(rows.length / MOST_ROWS), Math.ceil(shown.length / MOST_COLUMNS)];
  const [rowCount, columnCount] = [Math.ceil(rows.length / tall), Math.ceil(shown.length / wide)];
  const values = new Array(rowCount * columnCount).fill(NaN);
  /** @type {[row: Row, at: number][]} */
  const owners = [];
  /** @param {number} value */
  const weight = (value) =>
    value === Infinity ? Infinity : Math.min(colouring.weight(value), Number.MAX_VALUE);
  for (const [place, row] of rows.entries()) {
    for (let column = 0; column < shown.length; column++) {
      const at = shown[column];
      const cell = Math.floor(place / tall) * columnCount + Math.floor(column / wide);
      const value = row.track.broken[at] ? Infinity : colouring.of(row.track, at);
      if (!Number.isNaN(values[cell]) && !(weight(value) > weight(values[cell]))) continue;
      values[cell] = value;
      owners[cell] = [row, at];
    }
  }
  /** @param {number} place @param {number} step */
  const cellOf = (place, step) => {
    const column = columnOf(columns, step) - shown[0];
    const isShown = place >= 0 && column >= 0 && column < shown.length;
    return isShown ? [[Math.floor(place / tall), Math.floor(column / wide)]] : [];
  };
  const shades = colouring.shades(values);
  const styles = values.map(shades.style);
  const height = Math.max(3 * rowCount, Math.min(rowHeight * rowCount, 648));
  const letters = rows.reduce((most, row) => Math.max(most, shortened(row.name).length), 0);
  const left = Math.max(68, 16 + 6.4 * letters);
  const map = sized(height + HEAT_MARGIN.bottom, (width) =>
    heatMap({
      name,
      width,
      height,
      left,
      widestCell: 96,
      rows: { count: rowCount, name: (row) => shortened(rows[row * tall].name), title: "" },
      columns: {
        count: columnCount,
        name: (column) => String(columns[shown[column * wide]][0]),
        title: "step",
      },
      selected: cellOf(rows.findIndex((row) => row.isChosen), store.state.step)[0],
      flags: rows.flatMap(({ flagged = [] }, place) =>
        flagged.flatMap((step) => cellOf(place, step))
      ),
      style: (row, column) => styles[row * columnCount + column],
      describe(row, column) {
        const [{ name, track }, at] = owners[row * columnCount + column];
        const value = values[row * columnCount + column];
        const [low, high] = [track.lows[at], track.highs[at]];
        const range = Number.isNaN(high)
          ? ""
          : low < high
          ? `${text(low)} to ${text(high)}`
          : text(high);
        return [
          name,
          stepsText(columns[at]),
          range,
          Number.isFinite(value) ? colouring.text(value) : value > 0 ? "NaN or Inf" : "no value",
        ];
      },
      onPick(row, column) {
        const [{ choice }, at] = owners[row * columnCount + column];
        store.change({ ...choice, step: columns[at][0] });
      },
    }));
  const folded = tall > 1 && note(`Each row shows the most extreme of ${tall}.`);
  return [
    map,
    h("div", { class: "map-key", style: `margin-left: ${left}px` }, shades.legend, folded),
  ];
}
