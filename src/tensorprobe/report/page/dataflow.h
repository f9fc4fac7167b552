#pragma once

#include <span>
#include <vector>

#include "tensorprobe/compare/gradient_sums.h"

namespace tensorprobe::page {

// Where each tensor of a graph comes from. In msprobe's dumps that is a guess: the latest result
// with the same statistics.
class Dataflow {
 public:
  explicit Dataflow(const Graph& graph);

  // The earlier results that a tensor is, or is the sum of.
  std::span<const Port> sources(Port tensor) const;

 private:
  const Graph& graph_;
  GradientSums sums_;
  std::vector<size_t> first_leaves_;  // Of each node, among the guesses.
  std::vector<Port> guesses_;
};

}  // namespace tensorprobe::page
