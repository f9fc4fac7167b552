// Finds the records of one communication on the other ranks that take part in it.

import { hasPiece, NONE, Unpacker } from "web/data/unpacker.js";
import { Status } from "web/data/vocabulary.js";

/** @import { Report } from "web/data/report.js" */
/** @import { Part } from "web/data/head.js" */
/** @typedef {Awaited<ReturnType<typeof communicationsOf>>[number]} Communication */

/** @param {Report} report @param {Part} part */
async function communicationsOf(report, part) {
  const piece = await report.piece(part.communications);
  if (piece === null) return [];
  const input = new Unpacker(piece);
  const all = input.list(() => ({
    part,
    row: input.count(),
    channel: input.count(),
    sequence: input.count(),
    content: input.count(),
    name: input.text(),
    status: input.count(),
    nan: input.count(),
    value: input.estimate(),
  }));
  for (const { row, finding } of part.causes) {
    const { name } = report.findings[finding];
    for (const one of all) {
      if (row === NONE ? one.name === name : one.row === row) one.status = Status.CAUSE;
    }
  }
  return all;
}

/**
 * A message may be received in another step than it is sent in. Then its content tells which it is.
 * @param {Communication} own @param {Communication[]} others
 */
function match(own, others) {
  const onChannel = others.filter((other) => other.channel === own.channel);
  const inTurn = onChannel.filter((other) =>
    other.part.step === own.part.step && other.sequence === own.sequence
  );
  if (own.content === 0 || inTurn.some((other) => other.content === own.content)) return inTurn;
  const alike = onChannel.filter((other) => other.content === own.content);
  return alike.length === 1 ? alike : inTurn;
}

/**
 * Null if the row is no communication. `isWhole` is false if the report lacks some rank's.
 * @param {Report} report @param {Part} part @param {number} row
 */
export async function findCounterparts(report, part, row) {
  const own = (await communicationsOf(report, part)).filter((one) => one.row === row);
  if (own.length === 0) return null;
  const reach = own.some((one) => one.content !== 0) ? 1 : 0;
  const parts = report.head.parts.filter((other) =>
    other.rank !== part.rank && Math.abs(other.step - part.step) <= reach &&
    other.communications !== NONE
  );
  const channels = new Set(own.map((one) => one.channel));
  const lists = await Promise.all(parts.map(async (other) => {
    return (await communicationsOf(report, other)).filter((one) => channels.has(one.channel));
  }));
  const others = lists.flat();
  return {
    counterparts: own.flatMap((one) => match(one, others)),
    isWhole: parts.every((other) => hasPiece(other.communications)),
  };
}
