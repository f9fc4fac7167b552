// Holds the state, keeps the address and the browser's history in step with it, and has it drawn.

import { NONE } from "web/data/unpacker.js";
import { firstState, fromFragment, toFragment } from "web/state/view_state.js";

/** @import { Report } from "web/data/report.js" */
/** @import { State } from "web/state/view_state.js" */

// Browsers refuse to change the address as often as a held key repeats.
const ADDRESS_DELAY_MS = 150;

export class Store {
  #first;
  #timer = 0;
  #isDrawing = false;
  #isStale = false;
  /** @type {(state: State) => Promise<void>} */
  #draw = () => Promise.resolve();

  /** @param {Report} report */
  constructor(report) {
    this.report = report;
    this.#first = firstState(report);
    this.state = fromFragment(location.hash, this.#first);
    addEventListener("hashchange", () => {
      clearTimeout(this.#timer);
      this.state = fromFragment(location.hash, this.#first);
      this.#redraw();
    });
  }

  /** @param {(state: State) => Promise<void>} draw */
  drawWith(draw) {
    this.#draw = draw;
    this.#redraw();
  }

  get link() {
    return new URL(toFragment(this.state, this.#first), location.href).href;
  }

  /** A small change, which the back button passes over. @param {Partial<State>} changes */
  change(changes) {
    this.#apply(changes);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => history.replaceState(null, "", this.link), ADDRESS_DELAY_MS);
  }

  /** A jump, which the back button undoes. @param {Partial<State>} changes */
  go(changes) {
    clearTimeout(this.#timer);
    const before = this.link;
    history.replaceState(null, "", before);
    this.#apply(changes);
    if (this.link !== before) history.pushState(null, "", this.link);
  }

  /** @param {{step: number, rank: number}} place @param {number} row */
  showRecord({ step, rank }, row) {
    this.go({ view: "model", step, rank, row, group: NONE });
  }

  /** @param {number} finding Counted round and round. @param {string} view */
  showFinding(finding, view = this.state.view) {
    const { findings, head } = this.report;
    if (findings.length === 0) return;
    finding = (finding + findings.length) % findings.length;
    const [part, row] = findings[finding].places.at;
    const { step, rank } = head.parts[part] ?? findings[finding];
    this.go({ view, finding, step, rank, row, group: NONE, zoom: [] });
  }

  /** @param {Partial<State>} changes */
  #apply(changes) {
    const { step, rank } = { ...this.state, ...changes };
    const hasMoved = step !== this.state.step || rank !== this.state.rank;
    // Numbers of rows and branches mean nothing in another part.
    const forgotten = hasMoved ? { row: NONE, group: NONE, toggled: [], zoom: [] } : {};
    this.state = { ...this.state, ...forgotten, ...changes };
    this.#redraw();
  }

  // One drawing at a time, so that a slow one cannot overwrite a later one.
  async #redraw() {
    this.#isStale = true;
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    document.body.ariaBusy = "true";
    try {
      while (this.#isStale) {
        this.#isStale = false;
        await this.#draw(this.state);
      }
    } finally {
      this.#isDrawing = false;
      document.body.ariaBusy = "false";
    }
  }
}
