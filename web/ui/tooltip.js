import { fill, h } from "web/ui/dom.js";

/** @import { Children } from "web/ui/dom.js" */

const GAP = 14;
const element = h("div", { class: "tooltip", role: "tooltip", hidden: true });

/** @param {MouseEvent} event @param {Children[]} lines The first is the heading. */
export function showTooltip(event, lines) {
  if (!element.isConnected) document.body.append(element);
  fill(element, lines.filter(Boolean).map((line) => h("div", "", line)));
  element.hidden = false;
  const { offsetWidth, offsetHeight } = element;
  /** @param {number} at @param {number} size @param {number} room */
  const beside = (at, size, room) =>
    Math.max(0, at + GAP + size > room ? at - GAP - size : at + GAP);
  const left = beside(event.clientX, offsetWidth, innerWidth - GAP);
  element.style.translate = `${left}px ${beside(event.clientY, offsetHeight, innerHeight)}px`;
}

export function hideTooltip() {
  element.hidden = true;
}
