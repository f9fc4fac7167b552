// Makes elements. A string always becomes text, and the page's policy forbids parsing any as markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Child | Child[] | (Child | Child[])[]} Children */
/** @typedef {string | number | boolean | null | undefined} Value */
/** @typedef {Record<string, Value | ((event: any) => unknown)>} Attributes */

/** @param {Children[]} children */
function nodesOf(children) {
  return children.flat(2)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => child instanceof Node ? child : String(child));
}

/** @template {Element} E @param {E} element @param {string | Attributes} attributes @param {Children[]} children */
function build(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Attributes} attributes A string is the class. @param {Children[]} children
 */
export function h(tag, attributes = "", ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Attributes} attributes @param {Children[]} children
 */
export function svg(tag, attributes = "", ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Keeps the focus on the control with the same label. @param {Element} element @param {Children[]} children */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement?.ariaLabel;
  element.replaceChildren(...nodesOf(children));
  if (!focused) return;
  const controls =
    /** @type {NodeListOf<HTMLElement>} */ (element.querySelectorAll("[aria-label]"));
  [...controls].find((control) => control.ariaLabel === focused)?.focus({ preventScroll: true });
}

/** An element that is drawn anew for each width it gets. @param {number} height @param {(width: number) => Children} draw */
export function sized(height, draw) {
  const element = h("div", { class: "chart", style: `height: ${height}px` });
  let drawn = 0;
  const observer = new ResizeObserver(() => {
    const width = element.clientWidth;
    if (width > 0 && width !== drawn) fill(element, draw(drawn = width));
  });
  observer.observe(element);
  return element;
}
