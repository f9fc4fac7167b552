#pragma once

// Two layouts may cut one batch into different numbers of passes. Each run's passes are folded into
// groups, so that the n-th group of either has seen the same data.

#include <array>

#include "tensorprobe/compare/merge/grid.h"

namespace tensorprobe::merge {

struct Pass {
  size_t replica;
  size_t microbatch;
};
using Folding = std::vector<std::vector<Pass>>;

std::array<Folding, 2> fold(const Grid& target, const Grid& golden);

// For a run by itself: the replicas of each microbatch.
Folding fold(const Grid& grid);

}  // namespace tensorprobe::merge
