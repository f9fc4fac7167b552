// A record between its producers and its consumers.

import { consumersOf } from "web/data/dataflow.js";
import { STATUS_KEYS } from "web/data/vocabulary.js";
import { link, note, section } from "web/ui/controls.js";
import { fill, h, svg } from "web/ui/dom.js";
import { valueText } from "web/ui/format.js";
import { statusIcon } from "web/ui/marks.js";
import { recordLabel } from "web/views/labels.js";

/** @import { Report, Sheet } from "web/data/report.js" */

const MOST_NODES = 4;
const NODE_PITCH = 48;

/** @param {Report} report @param {Sheet} sheet @param {number} row @param {(() => void) | null} onclick */
function node(report, { outline }, row, onclick) {
  const status = outline.status[row];
  // There is room for the end of a module's path only.
  const around = outline.module[row].replace(/\.?[^.]*$/, "");
  const { main } = recordLabel(outline.kind[row], outline.names(row), around);
  const value = valueText(report.isComparison, outline.value[row]);
  return h(
    onclick ? "button" : "div",
    {
      class: `node ${STATUS_KEYS[status]}`,
      title: [outline.name[row], outline.module[row]].filter(Boolean).join("\nin "),
      onclick,
    },
    h("span", "name", statusIcon(status, report.statusWords[status]), h("span", "", main)),
    h("span", "note", value || report.statusWords[status]),
  );
}

/** Arrows from `from` nodes, centred, to `to` nodes. One of the two is 1. @param {number} from @param {number} to @param {number} height */
function arrows(from, to, height) {
  /** @param {number} at @param {number} count */
  const y = (at, count) => height / 2 + (count === 1 ? 0 : (at - (count - 1) / 2) * NODE_PITCH);
  const curves = Array.from({ length: from * to }, (_, at) => {
    const [start, end] = [y(at, from), y(at, to)];
    return `M0 ${start}C14 ${start} 12 ${end} 27 ${end}m-5 -3.5l5 3.5l-5 3.5`;
  });
  return svg(
    "svg",
    { width: 28, height, "aria-hidden": "true" },
    svg("path", { d: curves.join("") }),
  );
}

/** @param {Report} report @param {Sheet} sheet @param {number} row @param {(row: number) => void} open */
export function flowSection(report, sheet, row, open) {
  const { outline, part } = sheet;
  /** @param {number[]} rows */
  const worstFirst = (rows) => rows.toSorted((a, b) => outline.status[b] - outline.status[a]);
  const sides = [worstFirst(outline.producers.of(row)), worstFirst(consumersOf(sheet, row))];
  const graph = h("div");
  /** @param {number} most */
  const draw = (most) => {
    const [producers, consumers] = sides.map((rows) => rows.slice(0, most));
    const height = Math.max(1, producers.length, consumers.length) * NODE_PITCH;
    /** @param {string} name @param {number[]} rows */
    const column = (name, rows) =>
      h(
        "div",
        { class: "nodes", role: "group", "aria-label": name },
        rows.length === 0 && note(`no ${name.toLowerCase()} on record`),
        rows.map((other) => node(report, sheet, other, () => open(other))),
      );
    const hidden = sides[0].length + sides[1].length - producers.length - consumers.length;
    fill(
      graph,
      h(
        "div",
        "flow",
        column("Producers", producers),
        arrows(producers.length, 1, height),
        h("div", "nodes self", node(report, sheet, row, null)),
        arrows(1, consumers.length, height),
        column("Consumers", consumers),
      ),
      hidden > 0 && link(`${hidden} more`, () => draw(most * 10)),
    );
  };
  draw(MOST_NODES);
  return section("Dataflow", part.hasGuessedFlow && note("guessed from equal statistics"), graph);
}
