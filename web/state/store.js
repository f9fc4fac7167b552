// The report's state, and the moves that change it.

import { NONE } from "web/data/unpacker.js";
import { AddressStore } from "web/state/address_store.js";
import { firstState, fromFragment, toFragment } from "web/state/view_state.js";

/** @import { Report } from "web/data/report.js" */
/** @import { State } from "web/state/view_state.js" */

/** @extends {AddressStore<State>} */
export class Store extends AddressStore {
  /** @param {Report} report */
  constructor(report) {
    const first = firstState(report);
    super((fragment) => fromFragment(fragment, first), (state) => toFragment(state, first));
    this.report = report;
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

  /** @override @param {Partial<State>} changes */
  changed(changes) {
    const { step, rank } = { ...this.state, ...changes };
    const hasMoved = step !== this.state.step || rank !== this.state.rank;
    // Numbers of rows and branches mean nothing in another part.
    const forgotten = hasMoved ? { row: NONE, group: NONE, toggled: [], zoom: [] } : {};
    return { ...this.state, ...forgotten, ...changes };
  }
}
