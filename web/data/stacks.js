import { loadPiece, Unpacker } from "web/data/unpacker.js";

/** @typedef {{file: string, line: number, name: string, code: string, isFramework: boolean}} Frame */

/**
 * `stacks` are by their numbers. Stack 0 is empty, and the innermost frame comes first. A part's
 * pieces name a stack by its place in the part's list of such numbers.
 */
export async function readStacks() {
  const input = new Unpacker(await loadPiece("stacks"));
  const listOfPart = input.list(() => input.count());
  const lists = input.list(() => {
    let last = 0;
    return [0, ...input.list(() => (last = input.link(last)) + 1)];
  });
  const stacks = input.list(() => input.list(() => input.count()));
  /** @type {Frame[]} */
  const frames = input.list(() => ({
    file: input.text(),
    line: input.count(),
    name: input.text(),
    code: input.text(),
    isFramework: input.count() === 1,
  }));
  return {
    stacks: [[], ...stacks.map((stack) => stack.map((frame) => frames[frame]))],
    lists: listOfPart.map((list) => lists[list]),
  };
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
