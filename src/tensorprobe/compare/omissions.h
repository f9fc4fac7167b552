#pragma once

#include <optional>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// The first parameter of both models that just one run gives a gradient, or else an update. There
// is no number to compare for those. A run that was recorded without any backward pass omits
// nothing.
std::optional<Finding> find_omission(const StepPair& pair);

}  // namespace tensorprobe
