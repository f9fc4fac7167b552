#pragma once

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// Says what of a native program's step could not be compared, and where that is too much for a
// pass. What it has not recorded is its own choice.
void weigh_scopes(const StepPair& pair, Comparison& result);

}  // namespace tensorprobe
