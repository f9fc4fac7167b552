// The answer, in a sentence.

import { Status } from "web/data/vocabulary.js";
import { dotted } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { statusIcon } from "web/ui/marks.js";

/** @import { Finding } from "web/data/head.js" */
/** @import { Report } from "web/data/report.js" */

/** @type {Record<string, [status: number, sentence: string]>} */
const VERDICTS = {
  identical: [Status.PASS, "Every recorded value is the same in both runs."],
  within_noise: [Status.PASS, "The runs agree: no difference is larger than rounding explains."],
  clean: [Status.PASS, "No NaN or Inf reaches a loss, a gradient, a weight or an output."],
  inconclusive: [
    Status.UNCHECKED,
    "Inconclusive: nothing was found, but not all could be checked.",
  ],
};

/** @param {Report} report @param {Finding} finding @param {boolean} isFirst */
function opening(report, finding, isFirst) {
  const also = isFirst ? "" : " also";
  if (report.isComparison) return `The runs${also} diverge`;
  const values = finding.way?.[0].values;
  if (values === undefined) return `A communication${also} goes wrong`;
  const words = values.match(/NaN|-?Inf/g) ?? ["NaN or Inf"];
  return `${words.join(" and ")} ${words.length > 1 ? "are" : "is"}${also} born`;
}

/** @param {Report} report @param {Finding | undefined} finding */
export function verdictHeading(report, finding) {
  if (finding === undefined) {
    const [status, sentence] = VERDICTS[report.head.summary.verdict];
    return h("h1", "", statusIcon(status), h("span", "", sentence));
  }
  const place = h("code", "", dotted(finding.module || finding.name));
  const rank = report.head.ranks.length > 1 || report.head.isMerged
    ? ` on rank ${finding.rank}`
    : "";
  return h(
    "h1",
    "",
    statusIcon(Status.CAUSE),
    h(
      "span",
      "",
      opening(report, finding, finding === report.findings[0]),
      finding.module ? " in " : " at ",
      place,
      `, in step ${finding.step}${rank}.`,
    ),
  );
}
