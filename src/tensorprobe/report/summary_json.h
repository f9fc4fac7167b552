#pragma once

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

// Strict JSON: an error that is not finite is null.
Json summary_of(const Comparison& comparison);
Json summary_of(const NanSearch& search, const std::string& next_command);

// The members that the findings of every command have. The first is "kind".
Json::Object identity_of(const Finding& finding);
Json finite_or_null(double value);

}  // namespace tensorprobe
