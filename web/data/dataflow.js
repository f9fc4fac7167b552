// The records that made a record's inputs, and those that use its results.

import { NONE } from "web/data/unpacker.js";

/** @import { Sheet } from "web/data/report.js" */

/** @param {Sheet} sheet @param {number} row */
export function consumersOf({ outline, tree }, row) {
  const own = tree.branchOf[row];
  // A module's result may be handed on through several modules inside it.
  const makers = new Set([row]);
  for (const maker of makers) for (const inner of outline.handedOn.of(maker)) makers.add(inner);
  const branches = outline.producers.naming(makers)
    .map((user) => tree.branchOf[user])
    .filter((branch) => !tree.contains(own, branch) && !tree.contains(branch, own))
    .sort((a, b) => a - b);
  // A module that only passes the tensor to a call inside it is left out.
  const users = branches
    .filter((branch, at) => at + 1 === branches.length || !tree.contains(branch, branches[at + 1]))
    .map((branch) => tree.row[branch]);
  // A result that no record uses may still be what the module around it returns.
  return users.length > 0 ? users : outline.handedOn.naming(new Set([row]));
}

/** The forward record of a gradient's record, or the reverse. @param {Sheet} sheet @param {number} row */
export function twinOf({ outline }, row) {
  return outline.forward[row] !== NONE ? outline.forward[row] : outline.forward.indexOf(row);
}
