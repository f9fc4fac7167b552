// What a branch has inside it.

import { NONE } from "web/data/unpacker.js";
import { Status, STATUS_KEYS } from "web/data/vocabulary.js";
import { dotted, facts, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { countText } from "web/ui/format.js";
import { statusBadge } from "web/ui/marks.js";

/** @import { Sheet } from "web/data/report.js" */
/** @import { Store } from "web/state/store.js" */

/** @param {Store} store @param {string} module */
export function overStepsLink(store, module) {
  const isOfUse = store.report.head.parts.length > 1 && module !== "";
  return isOfUse && link("over the steps", () => store.go({ view: "job", module, tensor: "" }));
}

/** How many records of each status there are, and the first of them. @param {Store} store @param {Sheet} sheet @param {number} branch */
export function insideSection(store, { tree, outline, part }, branch) {
  const tallies = STATUS_KEYS.map((_, status) => ({ status, count: 0, first: Infinity }));
  for (const row of tree.row.subarray(branch + 1, tree.end[branch])) {
    if (row === NONE) continue;
    const tally = tallies[outline.status[row]];
    tally.count++;
    tally.first = Math.min(tally.first, row);
  }
  const rows = tallies.filter(({ count }) => count > 0).reverse().map(({ status, count, first }) =>
    h(
      "tr",
      "",
      h("td", "nowrap", statusBadge(store.report, status)),
      h("td", "number", countText(count)),
      h(
        "td",
        "",
        status !== Status.PASS &&
          ["first: ", link(dotted(outline.name[first]), () => store.showRecord(part, first))],
      ),
    )
  );
  return rows.length > 0 && section("Inside", null, h("table", "list", h("tbody", "", rows)));
}

/** A pass, or a module that has no record. @param {Store} store @param {Sheet} sheet @param {number} branch */
export function groupView(store, sheet, branch) {
  const { tree } = sheet;
  const module = tree.groups.get(branch);
  return [
    h(
      "div",
      "record-head",
      h("h1", "", dotted(module ?? tree.passName(branch))),
      module !== undefined && [
        note("This module has no record of its own here."),
        facts([["Pass", tree.passName(branch)], ["Statistics", overStepsLink(store, module)]]),
      ],
    ),
    insideSection(store, sheet, branch),
  ];
}
