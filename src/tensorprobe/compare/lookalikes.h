#pragma once

#include <unordered_map>
#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// A hash of the statistics, without the shape, which a call that is not on record may have changed.
// 0 if many tensors could have these figures.
uint64_t figures_of(const TensorInfo* tensor);

// msprobe's dumps do not say where a tensor comes from, but its statistics show where it has been.
// The index is built at the first question, since most comparisons ask none.
class Lookalikes {
 public:
  explicit Lookalikes(const Graph& graph) : graph_(graph) {}

  // The last leaf of an earlier record that has the tensor's figures. Nothing in our own
  // recordings, which name the producer.
  Port last_seen(Port tensor) const { return find(tensor, false); }

  // The same among the results of calls.
  Port maker(Port tensor) const { return find(tensor, true); }

 private:
  Port find(Port tensor, bool must_be_result) const;

  const Graph& graph_;
  mutable std::unordered_map<uint64_t, std::vector<Port>> by_figures_;
};

}  // namespace tensorprobe
