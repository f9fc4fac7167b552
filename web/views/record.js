// All that is known of the selected record.

import { twinOf } from "web/data/dataflow.js";
import { Flag } from "web/data/outline.js";
import { NONE } from "web/data/unpacker.js";
import { Kind, Nan, NAN_LEVELS } from "web/data/vocabulary.js";
import { dotted, facts, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { nanTag, statusBadge, tag } from "web/ui/marks.js";
import { counterpartsSection } from "web/views/counterparts.js";
import { errorAccount } from "web/views/error_account.js";
import { flowSection } from "web/views/flow_graph.js";
import { insideSection, overStepsLink } from "web/views/group.js";
import { pairingSection } from "web/views/pairing.js";
import { exhibitViews } from "web/views/pictures.js";
import { mergedSlots, slotSections } from "web/views/slot_table.js";
import { stackSection } from "web/views/source.js";

/** @import { Call, Details } from "web/data/details.js" */
/** @import { Report, Sheet } from "web/data/report.js" */
/** @import { Store } from "web/state/store.js" */

/** @param {Details | null} details @param {(call: Call) => string} text */
function ofCalls(details, text) {
  const [target, golden] = [details?.target, details?.golden].map((call) =>
    call ? text(call) : null
  );
  if (target === null || golden === null || target === golden) return target ?? golden;
  return `${target || "none"}; golden: ${golden || "none"}`;
}

/** @param {Store} store @param {Sheet} sheet @param {number} row @param {Details | null} details */
function recordFacts(store, sheet, row, details) {
  const { outline } = sheet;
  const module = outline.module[row];
  const golden = outline.goldenNames(row);
  const twin = twinOf(sheet, row);
  return facts([
    ["Golden", golden && golden.name !== outline.name[row] && h("code", "", dotted(golden.name))],
    [
      outline.kind[row] === Kind.MODULE ? "Class" : "Operator",
      ofCalls(details, (call) => call.operator),
    ],
    ["Module", module && [dotted(module), " ", overStepsLink(store, module)]],
    [
      "Phase",
      ofCalls(
        details,
        (call) =>
          call.phase +
          (call.isGradEnabled || call.phase !== "forward" || twin !== NONE
            ? ""
            : ", without gradients"),
      ),
    ],
    ["Autocast", ofCalls(details, (call) => call.autocast)],
    ["Raised", ofCalls(details, (call) => call.raised)],
    [
      "Collective",
      ofCalls(details, (call) => call.collective.replace(/["{}]/g, "").replace(/([:,])/g, "$1 ")),
    ],
    [
      outline.is(row, Flag.GRADIENT) ? "Forward" : "Backward",
      twin !== NONE && link(dotted(outline.name[twin]), () => store.showRecord(sheet.part, twin)),
    ],
  ]);
}

/** @param {Report} report @param {Sheet} sheet @param {number} row @param {Details | null} details */
function stackSections(report, { outline }, row, details) {
  // A gradient's record has the stack of its forward call, if not one of its own.
  const own = outline.stack[row] || (outline.stack[outline.forward[row]] ?? 0);
  const golden = outline.hasTarget(row) && details?.goldenStack !== own
    ? details?.goldenStack ?? 0
    : 0;
  return [
    stackSection("Stack", report.stacks[own]),
    stackSection("Stack in the golden run", report.stacks[golden]),
  ];
}

/** @param {Report} report @param {Sheet} sheet @param {number} row @param {Details} details @param {number | undefined} partner */
async function slotsOf(report, sheet, row, { slots }, partner) {
  const others = partner === undefined ? null : await report.details(sheet, partner);
  if (others === null) return slots;
  return sheet.outline.hasTarget(row)
    ? mergedSlots(slots, others.slots)
    : mergedSlots(others.slots, slots);
}

/**
 * @param {Store} store @param {Sheet} sheet @param {number} row
 * @param {Map<number, number>} partners @param {number} lastUnmatched
 */
export async function recordView(store, sheet, row, partners, lastUnmatched) {
  const { report } = store;
  const { outline, part } = sheet;
  const details = await report.details(sheet, row);
  const finding = report.findings[outline.findings.get(row) ?? NONE];
  const isFirst = finding?.places.at[0] === part.index && finding.places.at[1] === row;
  const exhibits = await exhibitViews(isFirst ? finding.places.exhibits : []);
  const nan = outline.nan[row];
  /** @param {number} other */
  const open = (other) => store.showRecord(part, other);
  return [
    h(
      "div",
      "record-head",
      h("h1", "", dotted(outline.name[row])),
      h(
        "div",
        "tags",
        statusBadge(report, outline.status[row]),
        nanTag(nan),
        outline.is(row, Flag.RECOMPUTED) && tag("recomputed"),
      ),
      finding &&
        h(
          "p",
          "message",
          !isFirst && `It repeats ${finding.name} of step ${finding.step}, rank ${finding.rank}: `,
          finding.message,
        ),
      !finding && nan !== Nan.NO && note(NAN_LEVELS[nan].meaning),
      recordFacts(store, sheet, row, details),
    ),
    pairingSection(store, sheet, row, partners, lastUnmatched),
    details && await errorAccount(report, sheet, row, details),
    insideSection(store, sheet, sheet.tree.branchOf[row]),
    flowSection(report, sheet, row, open),
    await counterpartsSection(store, part, row),
    details
      ? slotSections(report, await slotsOf(report, sheet, row, details, partners.get(row)), open)
      : h(
        "p",
        "banner",
        "The report had no room for this record's tensors and arguments. Raise --report-size for them.",
      ),
    exhibits.length > 0 && section("Inside the tensor", null, exhibits),
    stackSections(report, sheet, row, details),
  ];
}
