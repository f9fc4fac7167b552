#pragma once

// Says on which rank a merged tensor has gone wrong.

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// Gives a finding at one of the target's merged records the rank and the name of a recorded one.
void place_finding(const StepPair& pair, size_t node, Finding& finding);

// The same, by the tensor that shows the finding. Its message says how sure that is.
void name_culprit(const StepPair& pair, Port evidence, Finding& finding);

}  // namespace tensorprobe::merge
