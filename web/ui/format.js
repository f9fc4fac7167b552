// Numbers as text.

/** @param {number} value */
function nonFinite(value) {
  return Number.isNaN(value) ? "NaN" : value > 0 ? "Inf" : "-Inf";
}

/** @param {number} value */
export function numberText(value, digits = 4) {
  if (!Number.isFinite(value)) return nonFinite(value);
  const size = Math.abs(value);
  if (size === 0 || (size >= 1e-3 && size < 10 ** Math.max(digits, 5))) {
    return String(Number(value.toPrecision(Math.max(digits, Math.floor(Math.log10(size)) + 1))));
  }
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/** A relative error, as the terminal writes it. @param {number | null | undefined} error Null is NaN or Inf. */
export function errorText(error) {
  if (error === null || error === Infinity) return "NaN or Inf";
  if (error === undefined || Number.isNaN(error)) return "";
  if (error < 1e-4) return numberText(error, 2);
  if (error >= 1e3) return `${numberText(error * 100, 2)}%`;
  return `${error < 0.1 ? numberText(error * 100, 2) : Math.round(error * 100)}%`;
}

/** A mark's value: an error in a comparison, else a magnitude. @param {boolean} isError @param {number} value */
export function valueText(isError, value) {
  return isError || !Number.isFinite(value) ? errorText(value) : numberText(value, 3);
}

/** @param {number} count */
export function countText(count) {
  return count.toLocaleString("en-US");
}

/** @param {number} count @param {string} noun */
export function counted(count, noun, plural = `${noun}s`) {
  return `${countText(count)} ${count === 1 ? noun : plural}`;
}

/** @param {number[]} shape */
export function shapeText(shape) {
  return `[${shape.join(", ")}]`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
