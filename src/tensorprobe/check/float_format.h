#pragma once

#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

// The grid of numbers that a floating dtype holds.
struct FloatFormat {
  double unit = 0;      // The largest relative error of rounding to it.
  double smallest = 0;  // The least normal number.
  double largest = 0;

  // The distance of neighbouring numbers at this value.
  double spacing(double value) const;
  // To the nearest of them, or to an infinity.
  double rounded(double value) const;
};

// For a complex dtype, that of its parts. An exact dtype gives float64's.
FloatFormat format_of(DType dtype);

}  // namespace tensorprobe
