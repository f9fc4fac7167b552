#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// Compares, writes summary.json and compare_result.csv into `output`, and prints the answer.
Comparison run_compare(const Path& target, const Path& golden, const Path& output,
                       const Criteria& criteria = {});

ExitStatus exit_status(const Comparison& comparison);

}  // namespace tensorprobe
