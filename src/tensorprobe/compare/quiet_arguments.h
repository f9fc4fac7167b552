#pragma once

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// Whether a pair of calls is given a different setting that changes the mathematics, if only
// slightly: an epsilon, a slope, an approximation. Numbers that the program computed, masks, and
// options that only say how or where to compute, are none.
bool has_other_setting(const StepPair& pair, size_t node);

}  // namespace tensorprobe
