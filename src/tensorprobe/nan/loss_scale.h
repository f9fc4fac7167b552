#pragma once

// Tells the overflows that dynamic loss scaling provokes on purpose from those that it cannot cure.

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

class LossScale {
 public:
  explicit LossScale(const Graph& graph);

  // Whether the loss of this step is scaled, and a smaller scale would have kept the tensor finite.
  bool explains(Port tensor) const;

 private:
  const Graph& graph_;
  double scale_;              // As far as the gradients show it.
  bool is_unscaled_ = false;  // A GradScaler has looked at the gradients.
  bool is_narrow_ = false;    // Something is computed in a dtype of small range.
};

}  // namespace tensorprobe
