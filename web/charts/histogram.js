import { bottomAxis, extent, leftAxis, linearScale, pointOf } from "web/charts/scales.js";
import { svg } from "web/ui/dom.js";
import { countText, numberText } from "web/ui/format.js";
import { hideTooltip, showTooltip } from "web/ui/tooltip.js";

/**
 * @typedef {object} HistogramOptions
 * @property {string} name
 * @property {number} low
 * @property {number} high
 * @property {(value: number) => string} text
 * @property {number} [leastStep] Between ticks.
 * @property {{name: string, style: string, bins: number[]}[]} layers
 */

export const HISTOGRAM_HEIGHT = 150;

/** Its counts are logarithmic, so that a few outliers show. @param {HistogramOptions} options @param {number} width */
export function histogram({ name, low, high, text, leastStep, layers }, width) {
  const box = { left: 44, right: width - 14, top: 8, bottom: HISTOGRAM_HEIGHT - 22 };
  const x = linearScale(low, high, box.left, box.right, 75, leastStep);
  const [, most] = extent(layers.flatMap(({ bins }) => bins));
  const decades = Math.log10(Math.max(10, most));
  const powers = linearScale(-decades / 8, decades, box.bottom, box.top, 30, 1);
  const y = { ...powers, ticks: powers.ticks.filter((power) => power >= 0) };
  const count = layers[0].bins.length;
  const binWidth = (box.right - box.left) / count;
  /** @param {number} bin */
  const edge = (bin) => low * (1 - bin / count) + high * (bin / count);
  /** @param {number[]} bins */
  const steps = (bins) =>
    bins.map((total, bin) => {
      return `V${total > 0 ? y.at(Math.log10(total)) : box.bottom}H${
        box.left + (bin + 1) * binWidth
      }`;
    }).join("");

  /** @param {MouseEvent} event */
  const onpointermove = (event) => {
    const bin = Math.floor((pointOf(event, element).x - box.left) / binWidth);
    if (bin < 0 || bin >= count) return hideTooltip();
    const totals = layers.map((layer) => `${layer.name}: ${countText(layer.bins[bin])}`);
    showTooltip(event, [`${text(edge(bin))} to ${text(edge(bin + 1))}`, ...totals]);
  };
  const element = svg(
    "svg",
    {
      width,
      height: HISTOGRAM_HEIGHT,
      role: "img",
      "aria-label": name,
      onpointermove,
      onpointerleave: hideTooltip,
    },
    leftAxis(y, box, (power) => power > 3 ? `1e${power}` : numberText(10 ** power)),
    layers.map(({ style, bins }) =>
      svg("path", {
        class: `bars ${style}`,
        d: `M${box.left} ${box.bottom}${steps(bins)}V${box.bottom}`,
      })
    ),
    bottomAxis(x, box, text),
  );
  return element;
}
