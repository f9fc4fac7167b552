#pragma once

#include "tensorprobe/nan/nan_search.h"
#include "tensorprobe/report/next_step.h"

namespace tensorprobe {

// A new recording that it suggests goes into a folder in `output`.
NextStep next_step(const NanSearch& search, const Path& output);

}  // namespace tensorprobe
