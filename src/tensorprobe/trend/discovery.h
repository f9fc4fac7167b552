#pragma once

// Finds the ranks of a run on disk.

#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

// Of the times in the names of msprobe's folders. Empty for no limit.
struct TimeRange {
  std::string first;
  std::string last;
};

struct Discovery {
  // Each rank's sources. A later one takes over at its first step.
  std::map<int64_t, std::vector<std::unique_ptr<Source>>> ranks;
  bool is_one_rank = false;  // The path was that of a rank, and not of a whole run.
  bool is_dump = false;
};

// `path` is a monitor's or a probe's output folder, a rank's folder or a file in it, or a dump.
// Throws if it is none of these.
Discovery discover(const Path& path, const TimeRange& times, Reading& reading);

}  // namespace tensorprobe::trend
