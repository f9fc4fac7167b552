// Short names for records and branches.

import { Flag } from "web/data/outline.js";
import { NONE } from "web/data/unpacker.js";
import { Kind } from "web/data/vocabulary.js";

/** @import { Names } from "web/data/outline.js" */
/** @import { Sheet } from "web/data/report.js" */
/** @typedef {{main: string, aside: string}} Label */

/** An item of a list keeps the list's name: "layers.3". @param {string} path @param {string} around */
function relative(path, around) {
  if (!around || !path.startsWith(`${around}.`)) return path;
  const rest = path.slice(around.length + 1);
  return /^\d+$/.test(rest) ? path.slice(around.search(/[^.]*(\.\d+)*$/)) : rest;
}

/** @param {number} kind @param {Names} names @param {string} around The path of the module that it is shown in. @returns {Label} */
export function recordLabel(kind, { name, module, subject }, around = "") {
  switch (kind) {
    case Kind.CALL: {
      const dot = subject.indexOf(".");
      const counter = /\.(\d+)\.(?:forward|backward)$/.exec(name)?.[1];
      if (dot < 0 || counter === undefined) return { main: subject || name, aside: "" };
      return { main: subject.slice(dot + 1), aside: `${subject.slice(0, dot)} ${counter}` };
    }
    case Kind.MODULE:
      return module
        ? { main: relative(module, around), aside: subject }
        : { main: subject, aside: "" };
    case Kind.PARAMETER_GRADIENTS:
      return {
        main: "parameter gradients",
        aside: module === around ? "" : relative(module, around),
      };
    case Kind.UPDATE:
      return { main: relative(subject, around), aside: "update" };
    case Kind.SAVED:
      return { main: subject, aside: "saved" };
    default:
      return { main: ["inputs", "outputs", "buffers"][kind - Kind.INPUTS], aside: subject };
  }
}

/** The path of a branch's module, in one of the runs. @param {Sheet} sheet @param {number} branch @param {boolean} isGolden */
export function modulePath({ tree, outline }, branch, isGolden) {
  const row = tree.row[branch];
  if (row !== NONE) return ((isGolden && outline.goldenNames(row)) || outline.names(row)).module;
  const path = tree.groups.get(branch) ?? "";
  if (!isGolden || path === "") return path;
  // A module without a record has the path of the first pair inside it, less what lies between.
  for (let at = branch + 1; at < tree.end[branch]; at++) {
    const inner = tree.row[at];
    if (inner === NONE || !outline.hasTarget(inner) || !outline.is(inner, Flag.GOLDEN)) continue;
    const between = outline.module[inner].slice(path.length);
    const golden = outline.goldenNames(inner)?.module ?? "";
    return golden.endsWith(between) && golden !== between
      ? golden.slice(0, golden.length - between.length)
      : path;
  }
  return path;
}

/** @param {Sheet} sheet @param {number} branch @param {boolean} isGolden @returns {Label} */
export function branchLabel(sheet, branch, isGolden = false) {
  const { tree, outline } = sheet;
  if (tree.passes.has(branch)) return { main: tree.passName(branch), aside: "" };
  const row = tree.row[branch];
  const around = modulePath(sheet, tree.parent[branch], isGolden);
  if (row === NONE) {
    return { main: relative(modulePath(sheet, branch, isGolden), around), aside: "" };
  }
  return recordLabel(
    outline.kind[row],
    (isGolden && outline.goldenNames(row)) || outline.names(row),
    around,
  );
}
