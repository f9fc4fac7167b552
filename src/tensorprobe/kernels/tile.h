#pragma once

// The vector loops beneath summarize(). Private to the kernels.

#include <cstddef>
#include <cstdint>

#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {

struct TileSums {
  double max;
  double min;
  double sum;  // NaN if any element is, in which case max and min mean nothing.
  double squares;
  Sketch partial_sums;
};

// Sums kTileSize elements of float64, float32 or bfloat16, in that dtype's arithmetic or float's,
// and meanwhile fetches as many from `upcoming`. The order of additions is the same on every
// instruction set.
void sum_tile(DType dtype, const void* tile, const void* upcoming, TileSums& sums);

struct Extremes {
  double max;
  double min;
  bool has_nan;
};

Extremes find_extremes(const float* values, size_t count);
Extremes find_extremes(const double* values, size_t count);

struct LeftOutCounts {
  int64_t nan = 0;
  int64_t inf = 0;
  int64_t masked = 0;  // Finite, but beyond the limits.

  void operator+=(const LeftOutCounts& other) {
    nan += other.nan;
    inf += other.inf;
    masked += other.masked;
  }
};

template <typename T>
struct Split {
  T* values;  // In: all values. Out: 0 in place of each that is left out.
  T* codes;   // Out: the code of each left-out value, else 0.
  T* masked;  // Out: each finite left-out value times `scale`, else 0.
  T scale;
};

LeftOutCounts split_left_out(const Split<float>& split, size_t count, MaskLimits limits);
LeftOutCounts split_left_out(const Split<double>& split, size_t count, MaskLimits limits);

}  // namespace tensorprobe
