#pragma once

#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe {

// How a target tensor t differs from a golden tensor g, element by element. A complex number counts
// as its two parts.
struct Difference {
  int64_t count = 0;
  int64_t unequal = 0;  // Exact also for 64-bit integers. NaN equals NaN.

  // Positions where just one side is finite, or one is NaN and the other infinite.
  int64_t nonfinite_mismatches = 0;

  // Positions that are not finite on either side count as 0 on both.
  double cosine = 1;  // NaN when just one tensor is zero.
  double distance = 0;
  double max_absolute_error = 0;

  // The relative error is |(t - g) / g|, in float32 unless a dtype needs float64. Where g is 0,
  // that type's epsilon is first added to both.
  double max_relative_error = 0;
  int64_t within_one_thousandth = 0;
  int64_t within_five_thousandths = 0;

  // Over the positions that the sketch would keep on both sides; see mask_limits().
  double kept_distance = 0;
  double kept_target_norm = 0;
  double kept_golden_norm = 0;
  int64_t left_out_mismatches = 0;  // Positions whose codes differ.
};

// Reads each element once. The shapes must be equal; dtypes and strides need not be.
Difference difference(const View& target, const View& golden);

// The same in constant memory. The counts of elements must be equal.
Difference difference(TensorReader& target, TensorReader& golden);

}  // namespace tensorprobe
