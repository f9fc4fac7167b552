#pragma once

// msprobe's two checks of the config in a training log.

#include "tensorprobe/base/files.h"
#include "tensorprobe/setup/setup_comparison.h"

namespace tensorprobe::setup {

// All settings but the profiler's and Ray's.
SetupComparison compare_logs(const Path& target, const Path& golden);

// Holds the log against a YAML file of expected values. Without one, they are those with which
// two runs of verl can be compared.
SetupComparison verify_log(const Path& log, const std::optional<Path>& expected);

}  // namespace tensorprobe::setup
