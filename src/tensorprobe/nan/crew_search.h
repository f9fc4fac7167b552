#pragma once

// The search for NaN, by the workers that torchrun has started. Each makes the extracts of its own
// ranks, or finds them among its finished work, and the leader holds the inquiry.

#include "tensorprobe/cluster/sharing.h"
#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

struct CrewSearch {
  NanSearch search;             // All workers have it.
  Survey survey;                // Without locations if nobody sees a recording.
  std::vector<size_t> readers;  // The worker of each location.
  size_t searched = 0;          // The search ended after so many locations.
  size_t reused = 0;            // Of those; only the leader knows.
};

// `on_progress` is told the share of this worker's part that is done.
CrewSearch search_with_crew(Crew& crew, const Path& dump, const Path& output,
                            const std::function<void(double)>& on_progress);

}  // namespace tensorprobe
