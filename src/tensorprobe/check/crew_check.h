#pragma once

// Checks a recording with the workers that torchrun has started. Each replays the calls of its own
// ranks, and the leader gets their rows, for the one tally and the one pair of tables.

#include "tensorprobe/check/check_options.h"
#include "tensorprobe/check/check_tally.h"
#include "tensorprobe/cluster/crew.h"

namespace tensorprobe {

// Only the leader's has anything.
struct CrewCheck {
  CheckTally tally;
  std::string devices;
  std::vector<Path> files;
  std::vector<std::string> remarks;  // On the workers, for standard error.
};

// `on_progress` is told the share of this worker's part that is done.
CrewCheck check_with_crew(Crew& crew, const Path& dump, CheckOptions options,
                          const std::function<void(double)>& on_progress);

}  // namespace tensorprobe
