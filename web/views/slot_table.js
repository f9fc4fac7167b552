// A record's tensors and arguments, the target's above the golden run's.

import { isTensor } from "web/data/details.js";
import { NONE } from "web/data/unpacker.js";
import { MISMATCH_WORDS, STATISTICS, Status } from "web/data/vocabulary.js";
import { firstFew, link, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { countText, errorText, numberText, shapeText } from "web/ui/format.js";
import { statusIcon } from "web/ui/marks.js";

/** @import { Cell, Slot, Tensor } from "web/data/details.js" */
/** @import { Report } from "web/data/report.js" */
/** @import { Children } from "web/ui/dom.js" */

const MOST_SLOTS = 24;

/** @param {Tensor} tensor */
function remarks({ nan, inf, masked, parameter, checksum, remark }) {
  return [
    nan > 0 && `${countText(nan)} NaN`,
    inf > 0 && `${countText(inf)} Inf`,
    masked > 0 && `${countText(masked)} masked`,
    parameter && `parameter ${parameter}`,
    checksum && `checksum ${checksum}`,
    remark,
  ].filter(Boolean).join(" · ");
}

/** @param {Cell} cell */
function verdictText({ isIdentical, isGarbage, mismatch, error, isOfChange }) {
  if (isGarbage) return "uninitialised";
  if (isIdentical) return "identical";
  return MISMATCH_WORDS[mismatch] || errorText(error) + (isOfChange ? " of the change" : "");
}

/** @param {Cell} cell */
function metricsText({ metrics, isIdentical, isFlipped, mismatch }) {
  /** @param {number} share */
  const percent = (share) => `${numberText(share * 100, 3)}%`;
  const flipped = isFlipped ? "Noise has changed a discrete choice. " : "";
  if (!metrics || isIdentical || mismatch) return flipped;
  return flipped + [
    `cosine ${numberText(metrics.cosine, 6)}`,
    `distance ${numberText(metrics.distance, 3)}`,
    `largest error ${numberText(metrics.largestAbsolute, 3)}, relative ${
      numberText(metrics.largestRelative, 3)
    }`,
    `${percent(metrics.withinOneThousandth)} within 0.1%, ${
      percent(metrics.withinFiveThousandths)
    } within 0.5%`,
  ].join(" · ");
}

/** @param {Children} content */
function wideRow(content, style = "remark") {
  return content ? h("tr", style, h("td", { colspan: 1 + STATISTICS.length }, content)) : null;
}

/** @param {Report} report @param {Slot} slot @param {"target" | "golden"} side */
function sideRows(report, slot, side) {
  const content = slot[side];
  const name = h("th", { scope: "row" }, report.isComparison ? side : "");
  if (!isTensor(content)) {
    return report.isComparison &&
      h("tr", side, name, h("td", { class: "absent", colspan: 4 }, content ?? "not there"));
  }
  const isExact = slot.statistics?.isExact;
  const figures = (slot.statistics?.[side] ?? []).map((value, at) => {
    if (value === null) return h("td", "absent", "–");
    const text = isExact && Number.isSafeInteger(value)
      ? String(value)
      : numberText(value, isExact ? 6 : 4);
    const other = slot.statistics?.[side === "target" ? "golden" : "target"][at];
    return h("td", {
      class: Number.isFinite(value) || value === other ? null : "alarm",
      title: isExact && String(value),
    }, text);
  });
  return h("tr", side, name, figures);
}

/** What holds for both runs is said once. @param {Slot} slot @param {(tensor: Tensor) => string} text */
function inBoth({ target, golden }, text) {
  const [first, second] = [target, golden].map((content) =>
    isTensor(content) ? text(content) : null
  );
  if (first === null || second === null || first === second) return first ?? second ?? "";
  return `${first || "–"} (golden: ${second || "–"})`;
}

/** @param {Slot} slot */
function typeText(slot) {
  const dtypes = inBoth(slot, ({ dtype }) => dtype.replace(/^torch\./, ""));
  return `${dtypes} ${inBoth(slot, ({ shape }) => shapeText(shape))}`;
}

/** @param {Report} report @param {Slot} slot @param {(row: number) => void} open */
function tensorRows(report, slot, open) {
  const { cell, source } = slot;
  const status = cell?.status ?? Status.UNMATCHED;
  const setting = inBoth(
    slot,
    ({ device, requiresGrad }) =>
      [device, requiresGrad && "requires grad"].filter(Boolean).join(", "),
  );
  const heading = h(
    "div",
    "slot",
    h("code", "", slot.name || "value"),
    h("span", { class: "type", title: setting }, typeText(slot)),
    source !== NONE && link("source", () => open(source)),
    cell && h("span", "result", verdictText(cell), statusIcon(status, report.statusWords[status])),
  );
  const [target, golden] = [slot.target, slot.golden];
  const isSetAlike = !isTensor(target) || !isTensor(golden) ||
    target.requiresGrad === golden.requiresGrad;
  return h(
    "tbody",
    "",
    wideRow(heading, "heading"),
    sideRows(report, slot, "target"),
    sideRows(report, slot, "golden"),
    wideRow([isSetAlike ? "" : setting, inBoth(slot, remarks)].filter(Boolean).join(" · ")),
    cell && wideRow(metricsText(cell)),
  );
}

/** @param {Report} report @param {Slot[]} slots */
function argumentTable(report, slots) {
  const hasBoth = slots.some((slot) => slot.target !== null) &&
    slots.some((slot) => slot.golden !== null);
  /** @param {Slot} slot */
  const draw = ({ name, target, golden }) =>
    h(
      "tr",
      hasBoth && target !== golden ? "unlike" : "",
      h("th", { scope: "row" }, h("code", "", name)),
      (report.isComparison ? [target, golden] : [target])
        .map((value) =>
          value === null ? h("td", "absent", "–") : h("td", "", h("code", "", String(value)))
        ),
    );
  return h(
    "table",
    "arguments",
    report.isComparison &&
      h("thead", "", h("tr", "", ["", "target", "golden"].map((name) => h("th", "", name)))),
    h(
      "tbody",
      "",
      firstFew(slots, MOST_SLOTS, draw, (more) => h("tr", "", h("td", { colspan: 3 }, more))),
    ),
  );
}

/** @param {Report} report @param {Slot[]} slots @param {(row: number) => void} open */
export function slotSections(report, slots, open) {
  /** @param {Slot} slot */
  const hasTensor = (slot) => isTensor(slot.target) || isTensor(slot.golden);
  /** @param {string} title @param {boolean} isOutput */
  const tensors = (title, isOutput) => {
    const own = slots.filter((slot) => slot.isOutput === isOutput && hasTensor(slot));
    const others = slots.filter((slot) => isOutput && slot.isOutput && !hasTensor(slot));
    const rows = firstFew(
      own,
      MOST_SLOTS,
      (slot) => tensorRows(report, slot, open),
      (more) => h("tbody", "", wideRow(more)),
    );
    const header = h(
      "thead",
      "",
      h("tr", "", ["", ...STATISTICS].map((name) => h("th", "", name))),
    );
    return own.length + others.length > 0 && section(
      title,
      null,
      own.length > 0 && h("table", "tensors", header, rows),
      others.length > 0 && argumentTable(report, others),
    );
  };
  const given = slots.filter((slot) => !slot.isOutput && !hasTensor(slot));
  return [
    tensors("Inputs", false),
    given.length > 0 && section("Arguments", null, argumentTable(report, given)),
    tensors("Outputs", true),
  ];
}

/** The slots of two records that are paired by hand, side by side. @param {Slot[]} targets @param {Slot[]} goldens */
export function mergedSlots(targets, goldens) {
  const waiting = new Map(goldens.map((slot) => [slot.name, slot]));
  const merged = targets.map((slot) => {
    const other = waiting.get(slot.name);
    if (!waiting.delete(slot.name) || !other) return slot;
    const statistics = (slot.statistics || other.statistics) && {
      target: slot.statistics?.target ?? [],
      golden: other.statistics?.golden ?? [],
      isExact: [slot, other].every(({ statistics }) => statistics?.isExact !== false),
    };
    return { ...slot, golden: other.golden, statistics };
  });
  return [...merged, ...waiting.values()];
}
