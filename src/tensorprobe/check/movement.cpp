#include "tensorprobe/check/movement.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/check/widened.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

constexpr double kLeastLimit = 2e-4;
constexpr double kRoundings = 4;  // Two steps of the result's dtype.
// A well-conditioned sum passes a change on several times enlarged, in its worst element.
constexpr double kAmplification = 16;

}  // namespace

double noise_for(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 1e-16;
    case DType::kFloat32:
      return 1e-8;
    case DType::kFloat16:
      return 1e-6;
    default:
      return 1e-4;
  }
}

double change_limit(DType dtype, Perturbation perturbation, double input_change) {
  if (perturbation == Perturbation::kNoChange) return 0;
  return std::max(kLeastLimit, kRoundings * traits(dtype).rounding_unit) +
         kAmplification * input_change;
}

double largest_change(const View& original, const View& perturbed) {
  const std::vector<double> before = widened(original);
  const std::vector<double> after = widened(perturbed);
  if (original.shape != perturbed.shape || before.size() != after.size()) return INFINITY;
  const MaskLimits mask = mask_limits(traits(original.dtype).component);
  double squares = 0;
  double count = 0;
  for (const double value : before) {
    if (value == 0 || !mask.keeps(value)) continue;
    squares += value * value;
    ++count;
  }
  const double typical = count == 0 ? 0 : std::sqrt(squares / count);
  double largest = 0;
  for (size_t at = 0; at < before.size(); ++at) {
    const double a = before[at];
    const double b = after[at];
    const bool are_masks = a <= mask.low && b <= mask.low && (std::isfinite(a) || b > 2 * mask.low);
    if (a == b || (std::isnan(a) && std::isnan(b)) || are_masks) continue;
    if (!std::isfinite(a) || !std::isfinite(b)) return INFINITY;
    largest =
        std::max(largest, std::abs(a - b) / std::max(std::min(std::abs(a), std::abs(b)), typical));
  }
  return largest;
}

}  // namespace tensorprobe
