import { loadPiece, Unpacker } from "web/data/unpacker.js";

/** @typedef {{file: string, line: number, name: string, code: string, isFramework: boolean}} Frame */

/** By their numbers. Stack 0 is empty, and the innermost frame comes first. */
export async function readStacks() {
  const input = new Unpacker(await loadPiece("stacks"));
  /** @type {Frame[]} */
  const frames = input.list(() => ({
    file: input.text(),
    line: input.count(),
    name: input.text(),
    code: input.text(),
    isFramework: input.count() === 1,
  }));
  return [[], ...input.list(() => input.list(() => frames[input.count()]))];
}

/** The frames that the user wrote, or all if there are none. @param {Frame[]} stack */
export function ownFrames(stack) {
  const own = stack.filter((frame) => !frame.isFramework);
  return own.length > 0 ? own : stack;
}

/** "model.py:41". @param {Frame} frame */
export function shortLocation(frame) {
  return frame.file && `${frame.file.split(/[/\\]/).at(-1)}:${frame.line}`;
}
