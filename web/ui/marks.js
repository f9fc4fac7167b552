// The signs for a status and for a NaN level. Each has a shape or a word as well as a colour.

import { Nan, NAN_LEVELS, STATUS_KEYS } from "web/data/vocabulary.js";
import { h } from "web/ui/dom.js";

/** @import { Report } from "web/data/report.js" */

/** Without a word, it is for beside one. @param {number} status */
export function statusIcon(status, word = "") {
  const meaning = word
    ? { role: "img", "aria-label": word, title: word }
    : { "aria-hidden": "true" };
  return h("span", { class: `icon ${STATUS_KEYS[status]}`, ...meaning });
}

/** @param {Report} report @param {number} status */
export function statusBadge(report, status) {
  return h("span", `badge ${STATUS_KEYS[status]}`, statusIcon(status), report.statusWords[status]);
}

/** @param {string} word */
export function tag(word, meaning = "", style = "") {
  return h("span", { class: `tag ${style}`, title: meaning || null }, word);
}

/** @param {number} level */
export function nanTag(level) {
  const { key, word, meaning } = NAN_LEVELS[level];
  return level !== Nan.NO && tag(word, meaning, `nan-${key}`);
}
