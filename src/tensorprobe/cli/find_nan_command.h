#pragma once

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

// Searches, writes summary.json into `output`, and prints the answer.
ExitStatus run_find_nan(const Path& dump, const Path& output, bool writes_anomalies);

}  // namespace tensorprobe
