#pragma once

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// Strict JSON: an error that is not finite is null.
void write_summary(const Path& path, const Comparison& comparison);

}  // namespace tensorprobe
