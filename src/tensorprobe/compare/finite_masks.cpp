#include "tensorprobe/compare/finite_masks.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe {

bool has_finite_mask(const TensorInfo& tensor) {
  constexpr double kLeastMask = 9e3;
  if (!tensor.min || !tensor.max || !tensor.positions.empty()) return false;
  const double least = to_double(*tensor.min);
  return std::isfinite(least) && least < -kLeastMask * std::max(1.0, to_double(*tensor.max) / 100);
}

Operand past_mask(const Node& call, Operand input, double rounding) {
  // The mask has also hidden how much noise the other values have gathered.
  constexpr double kRoundings = 4;
  if (call.family != Family::kExponential || !has_finite_mask(*input.tensor)) return input;
  input.norm = std::max(1.0, to_double(*input.tensor->max)) * std::sqrt(input.count());
  input.noise.level = std::max(input.noise.level, kRoundings * rounding);
  input.noise.distance = input.noise.level * input.norm;
  return input;
}

}  // namespace tensorprobe
