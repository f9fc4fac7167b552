// A communication on the other ranks that take part in it.

import { findCounterparts } from "web/data/counterparts.js";
import { Nan } from "web/data/vocabulary.js";
import { dotted, firstFew, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { valueText } from "web/ui/format.js";
import { nanTag, statusBadge } from "web/ui/marks.js";

/** @import { Communication } from "web/data/counterparts.js" */
/** @import { Part } from "web/data/head.js" */
/** @import { Store } from "web/state/store.js" */

const MOST_RANKS = 8;

/** @param {Store} store @param {Part} part @param {number} row */
export async function counterpartsSection(store, part, row) {
  const { report } = store;
  const found = await findCounterparts(report, part, row);
  if (found === null) return null;
  const { counterparts, isWhole } = found;
  if (counterparts.length > MOST_RANKS) counterparts.sort((a, b) => b.status - a.status);
  /** @param {Communication} other */
  const draw = (other) =>
    h(
      "tr",
      "",
      h(
        "td",
        "nowrap",
        `rank ${other.part.rank}`,
        other.part.step !== part.step && `, step ${other.part.step}`,
      ),
      h("td", "", link(dotted(other.name), () => store.showRecord(other.part, other.row))),
      h(
        "td",
        "nowrap",
        statusBadge(report, other.status),
        other.nan >= Nan.ABSORBED && nanTag(other.nan),
      ),
      h("td", "number", valueText(report.isComparison, other.value)),
    );
  const rows = firstFew(
    counterparts,
    MOST_RANKS,
    draw,
    (more) => h("tr", "", h("td", { colspan: 4 }, more)),
  );
  return section(
    "On other ranks",
    null,
    rows.length > 0
      ? h("table", "list", h("tbody", "", rows))
      : note("No other rank's record of it is here."),
    !isWhole && note("The report had no room for some ranks' communications."),
  );
}
