#pragma once

#include <span>
#include <vector>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

enum class Counted : uint8_t { kValues, kMagnitudes };

// For each bound, how many elements of a real tensor are at most that. NaN never is.
std::vector<int64_t> count_at_most(const View& view, std::span<const double> bounds,
                                   Counted counted);

// The sum of the products of the elements' signs, for two real tensors of one shape. NaN has none.
int64_t sign_agreement(const View& a, const View& b);

// The largest float that is at most the bound. A float is at most one if it is at most the other.
float float_at_most(double bound);

}  // namespace tensorprobe
