// A list of any length, of which only the lines in view are elements.

import { h } from "web/ui/dom.js";

/** @import { Attributes } from "web/ui/dom.js" */

export const LINE_HEIGHT = 26;
// Firefox lays out nothing much taller. A longer list moves further than its scroll bar does.
const TALLEST = 15e6;
const SPARE_LINES = 12;

export class VirtualList {
  #window = h("div", "window");
  #content = h("div", "content", this.#window);
  #length = 0;
  /** @type {(index: number) => HTMLElement} */
  #drawLine = () => h("div");
  /** @type {Map<number, HTMLElement>} */
  #drawn = new Map();

  /** @param {Attributes} attributes */
  constructor(attributes) {
    const onscroll = () => this.#draw();
    this.element = h("div", { class: "virtual-list", onscroll, ...attributes }, this.#content);
    new ResizeObserver(onscroll).observe(this.element);
  }

  get linesInView() {
    return Math.max(1, Math.floor(this.element.clientHeight / LINE_HEIGHT));
  }

  /** @param {number} length @param {(index: number) => HTMLElement} drawLine */
  set(length, drawLine) {
    this.#length = length;
    this.#drawLine = drawLine;
    this.#content.style.height = `${Math.min(TALLEST, length * LINE_HEIGHT)}px`;
    this.#drawn.clear();
    this.#window.replaceChildren();
    this.#draw();
  }

  /** Scrolls by a line to a line next to those in view, and puts any other in the middle. @param {number} index */
  reveal(index) {
    const height = this.element.clientHeight;
    const top = this.element.scrollTop * this.#scale;
    const line = index * LINE_HEIGHT;
    const nearest = Math.min(line, Math.max(top, line + LINE_HEIGHT - height));
    if (nearest === top) return;
    const isNear = Math.abs(nearest - top) <= 2 * LINE_HEIGHT;
    this.element.scrollTop = (isNear ? nearest : line - height / 2) / this.#scale;
    this.#draw();
  }

  get #scale() {
    const height = this.element.clientHeight;
    return Math.max(1, (this.#length * LINE_HEIGHT - height) / (TALLEST - height));
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const top = scrollTop * this.#scale;
    const first = Math.max(0, Math.floor(top / LINE_HEIGHT) - SPARE_LINES);
    const end = Math.min(this.#length, Math.ceil((top + clientHeight) / LINE_HEIGHT) + SPARE_LINES);
    for (const [index, line] of this.#drawn) {
      if (index >= first && index < end) continue;
      line.remove();
      this.#drawn.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.#drawn.has(index)) continue;
      const line = this.#drawLine(index);
      this.#window.insertBefore(line, this.#drawn.get(index + 1) ?? null);
      this.#drawn.set(index, line);
    }
    this.#window.style.top = `${scrollTop - top + first * LINE_HEIGHT}px`;
  }
}
