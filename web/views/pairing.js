// Pairs unmatched records by hand, and saves the pairs as mapping files.

import { NONE } from "web/data/unpacker.js";
import {
  canPair,
  isUnmatched,
  MAPPING_FILES,
  mappingText,
  pairsFor,
  pairTexts,
  parsePairs,
  withoutPairs,
  withPairs,
} from "web/state/pairs.js";
import { button, dotted, firstFew, link, note, section } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";
import { counted } from "web/ui/format.js";

/** @import { Sheet } from "web/data/report.js" */
/** @import { Store } from "web/state/store.js" */

/** @param {string} name @param {string} text */
function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {Store} store */
export function pairsBar(store) {
  const pairs = parsePairs(store.state.pairs);
  if (pairs.length === 0) return null;
  const files = MAPPING_FILES.filter((file) => pairs.some((pair) => pair.file === file));
  const flags = files.map((file) => `--${file}_mapping ${file}_mapping.yaml`).join(" ");
  return h(
    "div",
    { class: "banner pairs", role: "region", "aria-label": "Pairs" },
    h(
      "span",
      "",
      `To judge ${counted(pairs.length, "pair")}, compare again with `,
      h("code", "", flags),
    ),
    files.map((file) =>
      button(
        `Save ${file}_mapping.yaml`,
        () => save(`${file}_mapping.yaml`, mappingText(store.report, pairs, file)),
      )
    ),
    button("Forget", () => store.go({ pairs: [] })),
  );
}

/** The likeliest first: of the same operator or class, then nearest in the tree. @param {Sheet} sheet @param {number} row @param {Map<number, number>} partners */
function candidatesFor({ outline, tree }, row, partners) {
  const candidates = [];
  for (let other = 0; other < outline.size; other++) {
    if (canPair(outline, row, other) && !partners.has(other)) candidates.push(other);
  }
  /** @param {number} other */
  const distance = (other) =>
    Math.abs(tree.branchOf[other] - tree.branchOf[row]) +
    (outline.subject[other] === outline.subject[row] ? 0 : 50);
  return candidates.sort((a, b) => distance(a) - distance(b));
}

/**
 * @param {Store} store @param {Sheet} sheet @param {number} row @param {Map<number, number>} partners
 * @param {number} lastSeen The unmatched row of the other run that was selected last. It is offered first.
 */
export function pairingSection(store, sheet, row, partners, lastSeen) {
  const { outline } = sheet;
  if (!store.report.isComparison || !isUnmatched(outline, row)) return null;
  /** @param {typeof withPairs} edit @param {number} other */
  const change = (edit, other) =>
    store.go({
      pairs: pairTexts(edit(parsePairs(store.state.pairs), pairsFor(sheet, row, other))),
    });
  /** @param {number} other */
  const name = (other) =>
    link(dotted(outline.name[other]), () => store.showRecord(sheet.part, other));
  const title = "Pair by hand";
  const partner = partners.get(row);
  if (partner !== undefined) {
    return section(
      title,
      button("Unpair", () => change(withoutPairs, partner)),
      h("p", "", "Paired with ", name(partner), "."),
    );
  }
  const [own, others] = outline.hasTarget(row)
    ? ["target", "golden run"]
    : ["golden run", "target"];
  const candidates = candidatesFor(sheet, row, partners);
  if (candidates.length === 0) {
    return section(
      title,
      null,
      note(`Only the ${own} has it, and the ${others} has no unmatched record of its kind.`),
    );
  }
  if (lastSeen !== NONE && candidates.includes(lastSeen)) {
    candidates.unshift(...candidates.splice(candidates.indexOf(lastSeen), 1));
  }
  /** @param {number} other */
  const draw = (other) =>
    h(
      "li",
      "",
      button("Pair", () => change(withPairs, other), `Pair with ${outline.name[other]}`),
      name(other),
    );
  return section(
    title,
    null,
    note(
      `Only the ${own} has it. Choose its counterpart here, or select that in the tree and pair it there.`,
    ),
    h("ul", "candidates", firstFew(candidates, 4, draw, (more) => h("li", "", more))),
  );
}
