// How much of a record's error it was handed, and how much it added.

import { isTensor } from "web/data/details.js";
import { NONE } from "web/data/unpacker.js";
import { METHOD_WORDS, Status } from "web/data/vocabulary.js";
import { note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { errorText } from "web/ui/format.js";

/** @import { Details, Slot } from "web/data/details.js" */
/** @import { Report, Sheet } from "web/data/report.js" */

/** @param {Slot[]} slots */
function largestError(slots) {
  const measured = slots.filter(({ target, cell }) =>
    isTensor(target) && cell && !cell.isGarbage && cell.error > 0
  );
  return measured.reduce((most, { cell }) => Math.max(most, cell?.error ?? 0), 0);
}

/** @param {string} name @param {string} figure @param {string} meaning */
function tile(name, figure, meaning, style = "") {
  return h(
    "div",
    { class: `tile ${style}`, title: meaning },
    h("dt", "", name),
    h("dd", "", figure),
  );
}

/** @param {Report} report @param {Sheet} sheet @param {number} row @param {Details} details */
export async function errorAccount(report, sheet, row, { slots }) {
  const { outline } = sheet;
  const error = outline.value[row];
  if (!report.isComparison || Number.isNaN(error)) return null;
  const inputs = slots.filter((slot) => !slot.isOutput);
  // A gradient is also made of what the forward call was given.
  const forward = outline.forward[row] === NONE
    ? null
    : await report.details(sheet, outline.forward[row]);
  const given = [...inputs, ...forward?.slots.filter((slot) => !slot.isOutput) ?? []];
  const hasInputs = inputs.length > 0 && inputs.length < slots.length;
  const inherited = largestError(given);
  const introduced = error > inherited ? error - inherited : 0;
  const isCause = outline.status[row] === Status.CAUSE;
  const method = slots.findLast((slot) => slot.cell?.method)?.cell?.method ?? 0;
  return section(
    "Error",
    method > 0 && note(METHOD_WORDS[method]),
    h(
      "dl",
      "tiles",
      hasInputs &&
        tile("Inherited", errorText(inherited), "The largest relative error among its inputs."),
      hasInputs &&
        tile(
          "Introduced",
          errorText(introduced),
          "By how much its result is further off than its inputs.",
          isCause ? "alarm" : "",
        ),
      tile(
        "In its result",
        errorText(error),
        "The relative L2 distance between the two runs' results.",
      ),
      tile(
        "Explained",
        error !== Infinity && (outline.limit[row] >= 1 ? "any" : errorText(outline.limit[row])) ||
          "–",
        "The most that rounding and the inherited error account for.",
      ),
    ),
  );
}
