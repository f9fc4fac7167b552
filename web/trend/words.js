// The names of kinds, figures and steps, for a reader.

import { DIFFERENCE } from "web/trend/data.js";
import { errorText, numberText } from "web/ui/format.js";

/** @import { Column } from "web/trend/data.js" */

/** @type {Record<string, string>} */
const KINDS = {
  param_origin: "Parameters",
  exp_avg: "First moments",
  exp_avg_sq: "Second moments",
  linear_hook: "Spectra of weights",
  moe_router_weight_hook: "Router weights",
  actv: "Activations",
  attention_hook: "Attention",
  moe_router_logit_hook: "Routing",
  adhoc: "Named tensors",
  actv_grad: "Activation gradients",
  grad_unreduced: "Local gradients",
  cc: "Communication",
  grad_reduced: "Weight gradients",
  mg_direction: "Gradient directions",
  grad_signs: "Gradient signs",
  param_updated: "Updated parameters",
  adam_update: "Adam's updates",
  adam_ratio: "Adam's ratios",
};

/** @param {string} kind */
export function kindText(kind) {
  return KINDS[kind] ?? kind;
}

/** @param {string} figure @returns {(value: number) => string} */
export function textOf(figure) {
  return figure === DIFFERENCE ? errorText : (value) => numberText(value, 5);
}

/** @param {Column} column */
export function stepsText([first, last]) {
  return first === last ? `step ${first}` : `steps ${first} to ${last}`;
}
