#pragma once

#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// The calls that lead to a tensor and that the other run does not make: a hand-written attention,
// say, where the other has a fused one. They cannot be compared, but they explain some error.
struct Detour {
  double rounding = 0;    // Of the coarsest dtype on the way.
  double gain = 1;        // Of the worst-conditioned call on the way.
  bool may_flip = false;  // It passes through a comparison or the gradient of a kink.
};

// One for each node; that of a node with a counterpart is empty.
std::vector<Detour> find_detours(const Graph& graph, const std::vector<size_t>& counterparts);

}  // namespace tensorprobe
