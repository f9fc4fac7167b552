// Holds a state, keeps the address and the browser's history in step with it, and has it drawn.

// Browsers refuse to change the address as often as a held key repeats.
const ADDRESS_DELAY_MS = 150;

/** @template State */
export class AddressStore {
  #toFragment;
  #timer = 0;
  #isDrawing = false;
  #isStale = false;
  /** @type {(state: State) => Promise<void>} */
  #draw = () => Promise.resolve();

  /** @param {(fragment: string) => State} fromFragment @param {(state: State) => string} toFragment */
  constructor(fromFragment, toFragment) {
    this.#toFragment = toFragment;
    this.state = fromFragment(location.hash);
    addEventListener("hashchange", () => {
      clearTimeout(this.#timer);
      this.state = fromFragment(location.hash);
      this.#redraw();
    });
  }

  /** @param {(state: State) => Promise<void>} draw */
  drawWith(draw) {
    this.#draw = draw;
    this.#redraw();
  }

  get link() {
    return new URL(this.#toFragment(this.state), location.href).href;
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

  /** @param {Partial<State>} changes @returns {State} */
  changed(changes) {
    return { ...this.state, ...changes };
  }

  /** @param {Partial<State>} changes */
  #apply(changes) {
    this.state = this.changed(changes);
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
