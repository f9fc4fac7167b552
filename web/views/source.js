// Call stacks. Their lines come from the recording, never from files on the reader's disk.

import { shortLocation } from "web/data/stacks.js";
import { h } from "web/ui/dom.js";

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
export function stackText(frames) {
  return frames.toReversed()
    .map(({ file, line, name, code }) =>
      `${file && `  File "${file}", line ${line}, in ${name}\n`}    ${code}\n`
    )
    .join("");
}
