// The tensors by which a module is followed from step to step.

import { readStatistics } from "web/data/statistics.js";
import { Unpacker } from "web/data/unpacker.js";

/** @import { Report } from "web/data/report.js" */
/** @import { Piece } from "web/data/unpacker.js" */
/** @import { Part } from "web/data/head.js" */
/** @import { Statistics } from "web/data/statistics.js" */
/** @typedef {{module: string, tensor: string, statistics: Statistics, error: number}} Sample */

/** @param {Piece | null} piece @returns {Generator<Sample>} */
function* samplesIn(piece) {
  if (piece === null) return;
  const input = new Unpacker(piece);
  for (let left = input.count(); left > 0; left--) {
    yield {
      module: input.text(),
      tensor: input.text(),
      statistics: readStatistics(input),
      error: input.estimate(),
    };
  }
}

/** The tensors of each module, in any of `parts`. @param {Report} report @param {Part[]} parts */
export async function listSeries(report, parts) {
  /** @type {Map<string, Set<string>>} */
  const modules = new Map();
  for (const piece of await Promise.all(parts.map((part) => report.piece(part.series)))) {
    for (const { module, tensor } of samplesIn(piece)) {
      modules.set(module, (modules.get(module) ?? new Set()).add(tensor));
    }
  }
  return modules;
}

/**
 * One tensor's sample in each part that has it.
 * @param {Report} report @param {string} module @param {string} tensor
 */
export async function readSeries(report, module, tensor) {
  const { parts } = report.head;
  /** @type {Map<Part, Sample>} */
  const samples = new Map();
  await Promise.all(parts.map(async (part) => {
    for (const sample of samplesIn(await report.piece(part.series))) {
      if (sample.module !== module || sample.tensor !== tensor) continue;
      samples.set(part, sample);
      break;
    }
  }));
  return samples;
}
