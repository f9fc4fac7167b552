// The enumerations of the C++ side, in its order, and the words for them.

/** Least grave first. */
export const Status = { PASS: 0, IGNORED: 1, UNCHECKED: 2, UNMATCHED: 3, DIFFERS: 4, CAUSE: 5 };
export const STATUS_KEYS = ["pass", "ignored", "unchecked", "unmatched", "differs", "cause"];

/** @param {boolean} isComparison @returns {string[]} Empty for a status that cannot occur. */
export function statusWords(isComparison) {
  return isComparison
    ? ["within noise", "ignored", "unchecked", "unmatched", "differs", "cause"]
    : ["finite", "", "unchecked", "", "holds NaN or Inf", "cause"];
}

export const Nan = { NO: 0, SURGE: 1, MASK: 2, ABSORBED: 3, PASSED: 4, BORN: 5 };
export const NAN_LEVELS = [
  { key: "", word: "", meaning: "" },
  { key: "surge", word: "×100", meaning: "All is finite, but the norm grows a hundredfold." },
  { key: "mask", word: "mask", meaning: "Its result holds -Inf and nothing worse, as masks do." },
  { key: "absorbed", word: "NaN stops", meaning: "NaN or Inf goes in, and none comes out." },
  {
    key: "passed",
    word: "NaN passes",
    meaning: "It hands on NaN or Inf from its inputs, or from another rank.",
  },
  { key: "born", word: "NaN born", meaning: "NaN or Inf comes out, and none went in." },
];

export const Kind = {
  CALL: 0,
  MODULE: 1,
  PARAMETER_GRADIENTS: 2,
  UPDATE: 3,
  INPUTS: 4,
  OUTPUTS: 5,
  BUFFERS: 6,
  SAVED: 7,
};

export const Pass = { FORWARD: 0, BACKWARD: 1, OPTIMIZER: 2, OTHER: 3 };
export const PASS_WORDS = ["Forward", "Backward", "Optimizer", "Other calls"];
export const PHASE_WORDS = ["input", "forward", "backward", "optimizer"];

export const Method = { NOTHING: 0, CHECKSUMS: 1, STATISTICS: 2, SKETCHES: 3, TENSORS: 4 };
export const METHOD_WORDS = [
  "",
  "by checksums",
  "by statistics, which give a lower bound",
  "by sketches, to within a factor of 2",
  "by whole tensors",
];
export const MISMATCH_WORDS = ["", "shapes differ", "masks differ", "NaN or Inf differs"];

export const STATISTICS = ["max", "min", "mean", "norm"];
