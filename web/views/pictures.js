// Where in a saved tensor the error lies, and how its values are spread.

import { HEAT_MARGIN, heatMap, shadesFor } from "web/charts/heat_map.js";
import { histogram, HISTOGRAM_HEIGHT } from "web/charts/histogram.js";
import { indicesOf, readPicture } from "web/data/pictures.js";
import { legend, note } from "web/ui/controls.js";
import { h, sized } from "web/ui/dom.js";
import { countText, numberText, shapeText } from "web/ui/format.js";

/** @import { Exhibit } from "web/data/head.js" */
/** @import { Picture } from "web/data/pictures.js" */
/** @import { Children } from "web/ui/dom.js" */
/** @typedef {ReturnType<typeof shadesFor>} Shades */

/** @param {string} title @param {Children} key @param {Children[]} children */
function figure(title, key, ...children) {
  return h("figure", "", h("figcaption", "", h("b", "", title), key), ...children);
}

/** The indices in one cell of an axis. @param {number} cell @param {number} size @param {number} extent */
function rangeOf(cell, size, extent) {
  return [cell * size, Math.min(extent, (cell + 1) * size) - 1];
}

/** @param {number[]} range */
const rangeText = ([first, last]) => first === last ? String(first) : `${first}–${last}`;

/** @param {number} error */
const sizeText = (error) => error === Infinity ? "NaN or Inf" : numberText(error, 3);

/** @param {Picture} picture @param {Shades} shades @param {string} quantity */
function map({ shape, rows, columns, errors, columnAxis }, shades, quantity) {
  const outer = shape.slice(0, columnAxis);
  const rowCount = outer.reduce((a, b) => a * b, 1);
  const height = Math.min(192, Math.max(36, rows.count * 16));
  /** @param {number} row */
  const rowsText = (row) =>
    [...new Set(rangeOf(row, rows.size, rowCount))].map((at) => shapeText(indicesOf(at, outer)))
      .join(" to ");
  return sized(height + HEAT_MARGIN.bottom, (width) =>
    heatMap({
      name: `Map of the ${quantity}`,
      width,
      height,
      rows: {
        count: rows.count,
        name: (row) => outer.length > 0 ? String(row * rows.size) : "",
        title: ["", "axis 0"][outer.length] ?? `axes 0–${outer.length - 1}, flattened`,
      },
      columns: {
        count: columns.count,
        name: (at) => String(at * columns.size),
        title: `axis ${columnAxis}`,
      },
      style: (row, column) => shades.style(errors[row * columns.count + column]),
      describe: (row, column) => [
        `largest ${quantity}: ${sizeText(errors[row * columns.count + column])}`,
        outer.length > 0 && `rows ${rowsText(row)}`,
        `axis ${columnAxis}: ${rangeText(rangeOf(column, columns.size, shape[columnAxis] ?? 1))}`,
      ],
    }));
}

/** The largest error along each axis alone, which shows a bad head, token or channel. @param {Picture} picture @param {Shades} shades */
function profiles({ shape, profiles }, shades) {
  if (shape.filter((extent) => extent > 1).length < 2) return null;
  return profiles.map(({ size, errors }, axis) =>
    shape[axis] > 1 && h(
      "div",
      "profile",
      h("span", "", `axis ${axis}`),
      h(
        "span",
        "strip",
        errors.map((error, at) =>
          h("span", {
            class: `swatch ${shades.style(error)}`,
            title: `${rangeText(rangeOf(at, size, shape[axis]))}: ${sizeText(error)}`,
          })
        ),
      ),
      h("span", "", countText(shape[axis])),
    )
  );
}

/** @param {string} side @param {Picture["target"] | null} values */
function oddValues(side, values) {
  if (values === null) return "";
  const counts = Object.entries({
    NaN: values.nan,
    Inf: values.inf,
    "near the dtype's limit": values.masked,
  })
    .filter(([, count]) => count > 0).map(([word, count]) => `${countText(count)} ${word}`);
  return counts.length > 0 ? `Not drawn: ${counts.join(", ")}${side}. ` : "";
}

/** @param {Picture} picture */
function values({ low, high, target, golden }) {
  const layers = [{ name: golden ? "target" : "values", style: "target", bins: target.bins }];
  if (golden) layers.push({ name: "golden", style: "golden", bins: golden.bins });
  /** @param {number} value */
  const text = (value) => numberText(value, 3);
  const odd = oddValues(golden ? " in the target" : "", target) +
    oddValues(" in the golden run", golden);
  return figure(
    "Values",
    golden && legend(layers.map(({ name, style }) => [h("span", `swatch ${style}`), name])),
    low <= high &&
      sized(
        HISTOGRAM_HEIGHT,
        (width) => histogram({ name: "Histogram of the values", low, high, text, layers }, width),
      ),
    odd && note(odd),
  );
}

/** @param {Picture} picture @param {string} title */
function sizes({ sizes: { zeros, leastExponent, counts }, golden }, title) {
  if (counts.length === 0) return null;
  const options = {
    name: `Histogram: ${title}`,
    low: leastExponent * Math.log10(2),
    high: (leastExponent + counts.length) * Math.log10(2),
    leastStep: counts.length > 7 ? 1 : 0,
    /** @param {number} power */
    text: (power) => numberText(10 ** power, 2),
    layers: [{ name: "values", style: "error", bins: counts }],
  };
  return figure(
    title,
    zeros > 0 && h("span", "note", `${countText(zeros)} are ${golden ? "equal" : "zero"}`),
    sized(HISTOGRAM_HEIGHT, (width) => histogram(options, width)),
  );
}

/** @param {Exhibit} exhibit */
async function exhibitView({ slot, picture: number, problem }) {
  const name = h("code", "", slot || "value");
  if (number === undefined) {
    return h("div", "exhibit", h("p", "", name, ` is not drawn. ${problem}`));
  }
  const picture = await readPicture(number);
  const { shape, worst, golden } = picture;
  const quantity = golden ? "absolute error" : "magnitude";
  const shades = shadesFor(picture.errors, sizeText, 4);
  const place = shapeText(indicesOf(worst.index, shape));
  const word = golden ? "worst" : Number.isFinite(worst.target) ? "largest" : "first broken";
  const pair = golden ? ` in the target and ${numberText(worst.golden, 6)} in the golden run` : "";
  if (shape.every((extent) => extent === 1)) {
    return h("div", "exhibit", h("p", "", name, ` is ${numberText(worst.target, 6)}${pair}.`));
  }
  return h(
    "div",
    "exhibit",
    h(
      "p",
      "",
      name,
      ` ${shapeText(shape)} is ${word} at ${place}: ${numberText(worst.target, 6)}${pair}.`,
    ),
    h(
      "div",
      "figures",
      figure(
        `Largest ${quantity}`,
        shades.legend,
        map(picture, shades, quantity),
        profiles(picture, shades),
      ),
      h("div", "", values(picture), sizes(picture, golden ? "Absolute errors" : "Magnitudes")),
    ),
  );
}

/** @param {Exhibit[]} exhibits */
export function exhibitViews(exhibits) {
  return Promise.all(exhibits.map(exhibitView));
}
