#pragma once

// Recognises a reduction that is missing, or that counts something once for each rank.

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// Rewrites a finding whose `evidence` shows such a fault. Returns whether that leaves no single
// rank to blame.
bool explain_reduction(const StepPair& pair, Port evidence, Finding& finding);

}  // namespace tensorprobe::merge
