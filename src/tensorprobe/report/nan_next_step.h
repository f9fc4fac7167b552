#pragma once

#include <string>

#include "tensorprobe/compare/nan_search.h"

namespace tensorprobe {

struct NextStep {
  std::string purpose;
  std::string command;  // For a POSIX shell. COMMAND stands for the user's own.
};

// A new recording that it suggests goes into a folder in `output`.
NextStep next_step(const NanSearch& search, const Path& output);

}  // namespace tensorprobe
