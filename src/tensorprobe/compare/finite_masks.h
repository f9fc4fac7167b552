#pragma once

// Attention that is written by hand often masks with a number such as -1e9, which a sketch keeps.
// A port must be followed through that, since its original may have a fused kernel in its place.

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/noise/expectation.h"

namespace tensorprobe {

bool has_finite_mask(const TensorInfo& tensor);

// An input as a call takes it. To a softmax, the rounding of the masked values is nothing, and the
// others are about as large as the largest. `rounding` is that of the coarsest dtype in the run.
Operand past_mask(const Node& call, Operand input, double rounding);

}  // namespace tensorprobe
