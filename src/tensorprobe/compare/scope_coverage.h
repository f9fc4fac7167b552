#pragma once

#include "tensorprobe/compare/tally.h"

namespace tensorprobe {

// Says what of a native program's step could not be compared, and where that is too much for a
// pass. What it has not recorded is its own choice.
void weigh_scopes(const StepPair& pair, std::vector<Remark>& remarks);

}  // namespace tensorprobe
