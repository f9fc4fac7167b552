#pragma once

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

// Strict JSON: an error that is not finite is null.
void write_summary(const Path& path, const Comparison& comparison);
void write_summary(const Path& path, const NanSearch& search, const std::string& next_command);

}  // namespace tensorprobe
