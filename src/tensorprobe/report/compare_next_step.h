#pragma once

#include <optional>

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/report/next_step.h"

namespace tensorprobe {

// Nothing after a pass, or where the problems say what to mend.
std::optional<NextStep> next_step(const Comparison& comparison);

}  // namespace tensorprobe
