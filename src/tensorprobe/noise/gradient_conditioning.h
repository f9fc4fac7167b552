#pragma once

// How much error a correct backward pass of one call leaves in the gradient of one of its inputs.

#include "tensorprobe/noise/conditioning.h"

namespace tensorprobe {

struct Differentiation {
  Invocation forward;
  std::optional<Operand> result;   // The first of the forward call.
  const Operand* input = nullptr;  // Of forward.inputs, the one whose gradient is in question.
  Operands incoming;
};

Expectation expect_gradient(const Differentiation& call, const Operand& gradient, double rounding);

}  // namespace tensorprobe
