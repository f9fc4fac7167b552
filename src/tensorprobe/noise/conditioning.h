#pragma once

// How much error a correct operator leaves in a result, given the error in its inputs.

#include <optional>
#include <span>

#include "tensorprobe/noise/operator_family.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// A floating-point input or result.
struct Operand {
  const TensorInfo* tensor;
  double norm;       // The larger of the two runs', so that a fault cannot pass for cancellation.
  double noise = 0;  // Relative: what was measured, or what its history suggests if that is more.
  double distance = 0;  // Absolute, as measured.

  double count() const;
  double rms() const;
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
Expectation expect_result(Family family, Operands inputs, const Operand& result, double rounding);

struct ForwardCall {
  Operands inputs;
  std::optional<Operand> result;  // The first.
  std::optional<Operand> input;   // The one whose gradient is in question.
  bool inputs_differ = false;
};

Expectation expect_gradient(Family family, const ForwardCall& forward, Operands incoming,
                            const Operand& gradient, double rounding);

}  // namespace tensorprobe
