#pragma once

#include <map>
#include <span>
#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// Autograd adds up the gradients that a tensor's users pass back, and no record shows that. The
// forward dataflow says which they are.
class GradientSums {
 public:
  explicit GradientSums(const Graph& graph);

  // The earlier results that this gradient should be the sum of: for one that comes into a backward
  // record, leaves a module, or is a parameter's. Empty where that is not known.
  std::span<const Port> addends(Port gradient) const;

  // Whether the sketches show that it is their sum. It is not if a hook or a collective has changed
  // it, or if a user of the tensor is not on record, or was taken for that of an alias.
  bool adds_up(Port gradient) const;

 private:
  const Graph& graph_;
  std::map<Port, std::vector<Port>> addends_;
};

}  // namespace tensorprobe
