#pragma once

// How far apart two weights of one shape are, and where. Both or neither must be complex.

#include "tensorprobe/checkpoint/weight.h"

namespace tensorprobe::checkpoint {

// A complex number counts as its two parts. NaN equals NaN, and 0 equals -0.
struct Deviation {
  struct Element {
    Shape index;
    double target = 0;
    double golden = 0;
  };

  int64_t count = 0;
  int64_t unequal = 0;
  int64_t nonfinite_mismatches = 0;

  // Without the positions that are not finite on either side.
  double distance = 0;
  double max_absolute_error = 0;
  // Without masks' huge values too. The cosine is NaN if just one is zero.
  double relative_error = 0;
  double norm_ratio = 1;
  double cosine = 1;

  // These two are absent where only integers beyond 2^53 differ.
  std::optional<Element> worst;
  std::optional<Box> region;  // The least box around all that differ.
};

// Stops at the first tile that differs.
bool have_equal_values(const Weight& target, const Weight& golden);

Deviation measure(const Weight& target, const Weight& golden);

// The real numbers of a tile.
void widen(const View& tile, std::vector<double>& values);

bool is_complex(const Weight& weight);

}  // namespace tensorprobe::checkpoint
