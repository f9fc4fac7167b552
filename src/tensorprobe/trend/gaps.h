#pragma once

// How far the points of one step lie apart in two runs.

#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

struct Gap {
  const Point* target;
  const Point* golden;
  // The largest difference of a figure, relative to the tensor's size. Infinite where only one run
  // has NaN or Inf, or a gradient.
  double size = 0;
  std::optional<Figure> figure;  // None where a gradient is missing, or nothing differs.
  bool is_plain = true;          // Far beyond the rounding of the figures.
  // The size, less for a vector of parameters: Adam moves that by its full rate even where the
  // gradient is only rounding.
  double significance = 0;
};

struct Gaps {
  std::vector<Gap> pairs;  // In the target's order.
  int64_t target_only = 0;
  int64_t golden_only = 0;
};

// They point into the steps.
Gaps gaps_between(const Step& target, const Step& golden, const Catalog& catalog);

}  // namespace tensorprobe::trend
