// Call stacks. Their lines come from the recording, never from files on the reader's disk.

import { ownFrames, shortLocation } from "web/data/stacks.js";
import { copyButton, link, section } from "web/ui/controls.js";
import { fill, h } from "web/ui/dom.js";
import { counted } from "web/ui/format.js";

/** @import { Frame } from "web/data/stacks.js" */

/** @param {Frame[]} frames Innermost first. */
export function frameList(frames) {
  const own = frames.find((frame) => !frame.isFramework) ?? frames[0];
  return h(
    "ol",
    "frames",
    frames.map((frame) =>
      h(
        "li",
        frame === own ? "own" : frame.isFramework ? "framework" : "",
        h(
          "div",
          { class: "place", title: frame.file },
          h("b", "", shortLocation(frame)),
          frame.name && ` in ${frame.name}`,
        ),
        frame.code && h("code", "", frame.code),
      )
    ),
  );
}

/** As Python prints a traceback. @param {Frame[]} frames */
function stackText(frames) {
  return frames.toReversed()
    .map(({ file, line, name, code }) =>
      `${file && `  File "${file}", line ${line}, in ${name}\n`}    ${code}\n`
    )
    .join("");
}

/** The framework's frames are folded away at first. @param {string} title @param {Frame[]} frames */
export function stackSection(title, frames) {
  if (frames.length === 0) return null;
  const own = ownFrames(frames);
  const body = h("div", "", frameList(own));
  if (own.length < frames.length) {
    const word = `Show ${counted(frames.length - own.length, "frame")} of the framework`;
    body.append(link(word, () => fill(body, frameList(frames))));
  }
  return section(title, copyButton("Copy", () => stackText(frames)), body);
}
