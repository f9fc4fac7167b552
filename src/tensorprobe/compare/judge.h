#pragma once

#include <vector>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/history.h"

namespace tensorprobe {

// Walks a step in the order of execution, sets each cell's outcome, and returns the causes: the
// differences that neither noise nor an earlier difference explains. If the runs `have_parted` in
// an earlier step, every difference is a consequence.
std::vector<Finding> judge_step(StepPair& pair, History& history, bool have_parted);

}  // namespace tensorprobe
