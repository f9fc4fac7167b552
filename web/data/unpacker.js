// Reads the pieces that src/tensorprobe/report/page/packer.h writes.

/** @typedef {{strings: string[], bytes: Uint8Array}} Piece */

/** Stands for no row, part or piece. */
export const NONE = -1;

const bits = new Uint32Array(1);
const float = new Float32Array(bits.buffer);

/** @param {number} estimate The first 24 bits of a float32. */
export function fromEstimate(estimate) {
  bits[0] = estimate << 8;
  return float[0];
}

/** @param {string | number} name */
export function hasPiece(name) {
  return document.getElementById(`piece-${name}`) !== null;
}

/** @param {string} text */
function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

/** @param {string | number} name @returns {Promise<Piece>} */
export async function loadPiece(name) {
  const text = document.getElementById(`piece-${name}`)?.textContent;
  if (!text) throw new Error(`it lacks the piece "${name}"`);
  const packed = /** @type {ReadableStream} */ (new Response(fromBase64(text)).body);
  const plain = packed.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(plain).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  return {
    strings: JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length))),
    bytes: new Uint8Array(buffer, 4 + length),
  };
}

export class Unpacker {
  #strings;
  #bytes;
  #at = 0;
  #nextString = 0;

  /** @param {Piece} piece */
  constructor(piece) {
    this.#strings = piece.strings;
    this.#bytes = piece.bytes;
  }

  count() {
    let value = 0;
    for (let scale = 1;; scale *= 128) {
      const byte = this.#bytes[this.#at++];
      if (byte < 128) return value + byte * scale;
      if (byte === undefined) throw new Error("a piece ends too early");
      value += (byte - 128) * scale;
    }
  }

  integer() {
    const count = this.count();
    return count % 2 === 0 ? count / 2 : -(count + 1) / 2;
  }

  /** @param {number} here */
  link(here) {
    const distance = this.integer();
    if (distance === 0) return NONE;
    return here + (distance < 0 ? distance : distance - 1);
  }

  estimateBits() {
    const bytes = this.#bytes;
    return bytes[this.#at++] | bytes[this.#at++] << 8 | bytes[this.#at++] << 16;
  }

  estimate() {
    return fromEstimate(this.estimateBits());
  }

  exact() {
    const start = this.#bytes.byteOffset + this.#at;
    this.#at += 8;
    return new DataView(this.#bytes.buffer).getFloat64(start, true);
  }

  text() {
    const code = this.count();
    if (code === 0) return "";
    return this.#strings[code === 1 ? this.#nextString++ : code - 2];
  }

  /** @template T @param {(index: number) => T} read @returns {T[]} */
  list(read, length = this.count()) {
    const items = [];
    for (let index = 0; index < length; index++) items.push(read(index));
    return items;
  }
}
