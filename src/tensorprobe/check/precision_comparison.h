#pragma once

// msprobe's api_precision_compare: holds the details table of one device's check against another's.

#include "tensorprobe/check/check_tally.h"
#include "tensorprobe/check/standards.h"

namespace tensorprobe {

struct PrecisionComparison {
  CheckTally tally;
  std::vector<Path> files;
};

PrecisionComparison compare_precision(const Path& target, const Path& golden, Edition edition,
                                      const Path& output);

}  // namespace tensorprobe
