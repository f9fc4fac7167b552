#pragma once

#include <string>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// The rounding that each record of a step is entitled to. A run may be meant to be coarser than
// the other. But a dtype that is coarser than all of the other run's, and that turns up in just a
// few modules, is taken for an accident, and explains no noise.
class Precision {
 public:
  explicit Precision(const StepPair& pair);

  // The typical relative error of storing a tensor, and of computing a result. 0 for integers.
  double of_tensor(const Graph& graph, Port tensor) const;
  double of_result(const Graph& graph, Port result) const;

  // Of the coarsest dtype that the runs are meant to have.
  double coarsest() const { return coarsest_; }

  // Whether so many gradients are too small for float16 that the run is broken. A few always are.
  bool is_underflowing() const { return is_underflowing_; }

  // Whether a gradient may have been through float16, and have many elements too small for it.
  bool may_lose_small_values(const TensorInfo& gradient) const;

  // The accidental dtype among a record's tensors. Empty if it has none.
  std::string stray_dtype(const Node& node) const;

 private:
  double limited(const Node& node, double rounding) const;

  double coarsest_ = 0;
  bool has_stray_ = false;
  bool has_float16_ = false;
  bool is_underflowing_ = false;
};

// Whether a pair of tensors has values that float16 has few digits for, in a call that uses it.
bool underflows(const StepPair& pair, Port tensor);

}  // namespace tensorprobe
