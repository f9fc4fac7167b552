#pragma once

// How much error a correct operator leaves in a result, given the error in its inputs.

#include <span>

#include "tensorprobe/compare/operator_family.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// A floating-point input.
struct Operand {
  const TensorInfo* tensor;
  double noise;     // Relative: what was measured, or what its history suggests if that is more.
  double distance;  // Absolute, as measured.
};
using Operands = std::span<const Operand>;

// The expected relative error is noise times gain. They are kept apart because the gain is local: a
// result that is all noise through cancellation says nothing about the noise in the run.
struct Expectation {
  double noise = 0;
  double gain = 1;

  double error() const { return noise * gain; }
};

// `rounding` is the least noise that the dtypes in play explain.
Expectation expect_result(Family family, Operands inputs, const TensorInfo& result, double rounding);

struct ForwardCall {
  Operands inputs;
  const TensorInfo* result;  // The first; it may be null.
  double result_noise;
  bool inputs_differ;
};

// `gradient` is that of `input`, which is null if it is not known which input that is.
Expectation expect_gradient(Family family, const ForwardCall& forward, Operands incoming,
                            const TensorInfo* input, const TensorInfo& gradient, double rounding);

}  // namespace tensorprobe
