#pragma once

#include <span>

#include "tensorprobe/compare/merge/parallel_sizes.h"
#include "tensorprobe/compare/merge/rank_step.h"

namespace tensorprobe::merge {

// A job's ranks by what they do. Stages hold different layers, and replicas take different data.
// Peers run the same layers on the same data, each with a copy or a shard of the weights.
struct Grid {
  size_t stages = 1;
  size_t replicas = 1;
  size_t peers = 1;
  std::vector<const RankStep*> ranks;

  const RankStep& at(size_t stage, size_t replica, size_t peer) const {
    return *ranks[(stage * replicas + replica) * peers + peer];
  }
  size_t microbatches() const { return ranks[0]->passes(); }
  size_t passes() const { return replicas * microbatches(); }

  // "4 ranks (2 stages, 2 replicas; 8 microbatches)".
  std::string text() const;
};

// `steps` are all of the job's, by rank. Throws, naming `folder`, if they form no grid.
Grid find_grid(std::span<const RankStep> steps, const ParallelSizes& sizes, const Path& folder);

}  // namespace tensorprobe::merge
