#pragma once

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

// Strict JSON: an error that is not finite is null.
Json summary_of(const Comparison& comparison);
Json summary_of(const NanSearch& search, const std::string& next_command);

}  // namespace tensorprobe
