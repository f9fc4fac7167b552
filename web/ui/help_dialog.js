import { button } from "web/ui/controls.js";
import { h } from "web/ui/dom.js";

/** @import { Children } from "web/ui/dom.js" */

/** @param {string} title @param {[Children, string][]} entries */
function table(title, entries) {
  const rows = entries.map(([sign, meaning]) =>
    h("tr", "", h("td", "nowrap", sign), h("td", "", meaning))
  );
  return [h("h2", "", title), h("table", "list", h("tbody", "", rows))];
}

/** @param {string[][]} keys Each with its meaning. @param {string} title @param {[Children, string][]} marks */
export function keysAndMarks(keys, title, marks) {
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": "Help" },
    h("div", "close", button("Close", () => dialog.close())),
    table(
      "Keys",
      keys.map(([names, meaning]) => [names.split(" ").map((key) => h("kbd", "", key)), meaning]),
    ),
    table(title, marks),
  );
  return dialog;
}
