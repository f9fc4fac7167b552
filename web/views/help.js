import { Nan, NAN_LEVELS, Status } from "web/data/vocabulary.js";
import { keysAndMarks } from "web/ui/help_dialog.js";
import { nanTag, statusBadge } from "web/ui/marks.js";

/** @import { Report } from "web/data/report.js" */
/** @import { Children } from "web/ui/dom.js" */

const KEYS = [
  ["1 2 3", "Overview, model, across the job"],
  ["n p", "Next and previous finding"],
  ["/", "Search. Then Enter and Shift+Enter go through the matches."],
  ["↓ ↑ j k", "Next and previous line of the tree; also Page Down, Page Up, Home and End"],
  ["→ ←", "Open and close a line"],
  ["Esc", "Clear the search and the filters"],
  ["?", "This help"],
];

const STATUS_MEANINGS = [
  "It differs by no more than rounding explains.",
  "--ignore covers it.",
  "It has no values to check, or noise could explain anything.",
  "Only one of the runs has it.",
  "It differs since something before it does.",
  "The difference, or the NaN, starts here.",
];

/** @param {Report} report */
export function helpDialog(report) {
  const statuses = report.isComparison ? [...STATUS_MEANINGS.keys()] : [Status.CAUSE];
  return keysAndMarks(KEYS, "Marks. A module has the worst of those inside it.", [
    ...statuses.toReversed().map((
      status,
    ) => /** @type {[Children, string]} */ ([
      statusBadge(report, status),
      STATUS_MEANINGS[status],
    ])),
    ...NAN_LEVELS.map((
      { meaning },
      level,
    ) => /** @type {[Children, string]} */ ([nanTag(level), meaning])).slice(Nan.SURGE).reverse(),
  ]);
}
