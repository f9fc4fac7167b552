// Small parts that several views share.

import { h } from "web/ui/dom.js";

/** @import { Children } from "web/ui/dom.js" */

/** @param {Children} content @param {() => unknown} onclick */
export function button(content, onclick, label = "") {
  const names = label ? { "aria-label": label, title: label } : {};
  return h("button", { type: "button", onclick, ...names }, content);
}

/** @param {Children} content @param {() => unknown} onclick */
export function link(content, onclick) {
  return h("button", { type: "button", class: "link", onclick }, content);
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return "Copied";
  } catch {
    prompt("The browser does not let the page copy this:", text);
    return "";
  }
}

/** @param {string} word @param {() => string} text */
export function copyButton(word, text) {
  const element = button(word, async () => {
    element.textContent = await copy(text()) || word;
    setTimeout(() => element.textContent = word, 1500);
  });
  return element;
}

/**
 * @param {string} label @param {[value: string, text: string][]} options @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function menu(label, options, chosen, choose) {
  /** @type {HTMLSelectElement} */
  const select = h(
    "select",
    { "aria-label": label, onchange: () => choose(select.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return h("label", "menu", h("span", "", label), select);
}

/** Entries without a value are left out. @param {[string, Children][]} entries */
export function facts(entries) {
  const known = entries.filter(([, value]) => value);
  return h(
    "dl",
    "facts",
    known.flatMap(([name, value]) => [h("dt", "", name), h("dd", "", value)]),
  );
}

/** @param {string} title @param {Children} controls @param {Children[]} children */
export function section(title, controls, ...children) {
  const header = h("header", "", h("h2", "", title), controls);
  return h("section", { "aria-label": title }, header, ...children);
}

/** @param {Children[]} children */
export function note(...children) {
  return h("p", "note", ...children);
}

/** @param {[sign: Children, word: string][]} entries */
export function legend(entries) {
  return h("ul", "legend", entries.map(([sign, word]) => h("li", "", sign, word)));
}

/**
 * The first `most` of the items, and a button that puts the rest in its own place.
 * @template T @param {T[]} items @param {number} most @param {(item: T) => Element} draw
 * @param {(more: Element) => Element} wrap Makes the button fit among the items.
 * @returns {Element[]}
 */
export function firstFew(items, most, draw, wrap = (more) => more) {
  if (items.length <= most + 1) return items.map(draw);
  const rest = items.slice(most);
  /** @type {Element} */
  const more = wrap(
    link(`${rest.length} more`, () => more.replaceWith(...firstFew(rest, 500, draw, wrap))),
  );
  return [...items.slice(0, most).map(draw), more];
}

/** Lets a long dotted name break at its dots. @param {string} name */
export function dotted(name) {
  return h("span", "dotted", name.split(/(?<=[./])/).flatMap((part) => [part, h("wbr")]));
}
