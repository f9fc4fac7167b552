#pragma once

#include <span>

namespace tensorprobe {

struct Moments {
  double low;  // Either bound may be infinite, for one that is not known.
  double high;
  double mean;
  double mean_square;
};

// Fills `values`, in ascending order, with a bell curve that is clipped to the bounds, and has that
// mean and mean square as far as that is possible. Each finite bound is among the values.
void fill_with_moments(std::span<double> values, const Moments& moments);

}  // namespace tensorprobe
