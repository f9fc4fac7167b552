import { note } from "web/ui/controls.js";

/** @import { Report } from "web/data/report.js" */

/** Why there are no records to show for a step and rank. @param {Report} report @param {{step: number, rank: number}} place */
export function absenceNote(report, place) {
  const name = `step ${place.step}, rank ${place.rank}`;
  if (report.partAt(place) !== null) {
    return note(
      `The report had no room for the records of ${name}. Raise --report-size, or name that folder alone.`,
    );
  }
  const reason = report.head.command === "find-nan"
    ? "It is missing or broken, or the search had ended before it. tensorprobe report reads every step."
    : `It is missing or broken${report.isComparison ? " in one of the runs" : ""}.`;
  return note(`There are no records of ${name}. ${reason}`);
}
