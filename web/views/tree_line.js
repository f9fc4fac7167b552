// One line of the model tree: the target's side, a figure, and the golden run's side.

import { Flag } from "web/data/outline.js";
import { Side } from "web/data/tree.js";
import { NONE } from "web/data/unpacker.js";
import { Kind, Nan, STATUS_KEYS } from "web/data/vocabulary.js";
import { h } from "web/ui/dom.js";
import { valueText } from "web/ui/format.js";
import { nanTag, statusIcon, tag } from "web/ui/marks.js";
import { branchLabel, recordLabel } from "web/views/labels.js";

/** @import { Report, Sheet } from "web/data/report.js" */
/** @import { Matches } from "web/state/search.js" */
/** @import { Unfolding } from "web/state/unfolding.js" */
/** @import { Label } from "web/views/labels.js" */

/**
 * @typedef {object} TreeContext
 * @property {Report} report
 * @property {Sheet} sheet
 * @property {Unfolding} unfolding
 * @property {Matches | null} matches
 * @property {Map<number, number>} partners
 */

/** @param {Label} label */
function labelled({ main, aside }) {
  return h("span", "label", h("span", "main", main), aside && h("span", "aside", aside));
}

/** @param {Sheet} sheet @param {number} branch */
function tagsOf({ tree, outline }, branch) {
  const row = tree.row[branch];
  const own = row === NONE ? Nan.NO : outline.nan[row];
  const level = tree.nan[branch];
  const isOwn = level === own && !tree.hasChildren(branch);
  const parentRow = tree.row[tree.parent[branch]] ?? NONE;
  const isInRecomputed = parentRow !== NONE && outline.is(parentRow, Flag.RECOMPUTED);
  return [
    (isOwn || level >= Nan.ABSORBED) && nanTag(level),
    row !== NONE && outline.is(row, Flag.RECOMPUTED) && !isInRecomputed &&
    tag("recomputed", "A forward call that runs again inside the backward pass."),
    row !== NONE && outline.is(row, Flag.RAISED) &&
    tag("raised", "It ended with an exception.", "nan-born"),
  ];
}

/** What stands where one run has nothing. @param {TreeContext} context @param {number} row */
function gap({ sheet: { outline }, partners }, row) {
  const partner = partners.get(row);
  if (partner === undefined) return h("span", "gap", "no counterpart");
  return [
    labelled(recordLabel(outline.kind[partner], outline.names(partner))),
    tag("paired", "Paired by hand.", "paired"),
  ];
}

/** @param {TreeContext} context @param {number} branch */
export function treeLine(context, branch) {
  const { report, sheet, unfolding, matches } = context;
  const { tree, outline } = sheet;
  const row = tree.row[branch];
  const status = tree.status[branch];
  const hasChildren = tree.hasChildren(branch);
  const isOpen = hasChildren && unfolding.isOpen(branch);
  /** @param {number} side */
  const has = (side) => {
    if (row === NONE) return (tree.sides[branch] & side) !== 0;
    return side === Side.TARGET ? outline.hasTarget(row) : outline.is(row, Flag.GOLDEN);
  };
  const isModule = row === NONE || outline.kind[row] === Kind.MODULE;
  const styles = [
    "line",
    STATUS_KEYS[status],
    tree.depth[branch] === 0 ? "top" : isModule ? "module" : "",
    isOpen ? "open" : "",
    matches?.isMatch[branch] ? "match" : "",
  ];
  const twisty = () => h("span", hasChildren ? "twisty" : "leaf");
  return h(
    "div",
    {
      id: `branch-${branch}`,
      class: styles.filter(Boolean).join(" "),
      role: "treeitem",
      title: row !== NONE && outline.name[row],
      style: `--depth: ${tree.depth[branch]}`,
      "data-branch": branch,
      "aria-level": tree.depth[branch] + 1,
      "aria-expanded": hasChildren && String(isOpen),
      "aria-selected": String(branch === unfolding.selected),
    },
    h(
      "div",
      "side target",
      twisty(),
      statusIcon(status, report.statusWords[status]),
      has(Side.TARGET) ? labelled(branchLabel(sheet, branch)) : gap(context, row),
      tagsOf(sheet, branch),
    ),
    h("div", "figure", valueText(report.isComparison, tree.largest[branch])),
    report.isComparison && h(
      "div",
      "side golden",
      twisty(),
      has(Side.GOLDEN) ? labelled(branchLabel(sheet, branch, true)) : gap(context, row),
    ),
  );
}
