#include "tensorprobe/check/movement.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensorprobe/check/float_format.h"
#include "tensorprobe/check/widened.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

constexpr double kLeastLimit = 2e-4;
constexpr double kRoundings = 4;  // Two steps of the result's dtype.
// A well-conditioned sum passes a change on several times enlarged, in its worst element.
constexpr double kAmplification = 16;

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

// Masks, infinities and NaN stay as they are.
bool is_ordinary(double value, double least, const FloatFormat& format) {
  return std::abs(value) > least && std::abs(value) < format.largest / 2;
}

// Numbers of one sign are ordered as their bits are, so both kinds of noise count in those.
int64_t steps_of_noise(double value, DType dtype) {
  const FloatFormat format = format_of(dtype);
  const double noise = noise_for(dtype);
  if (!is_ordinary(value, std::sqrt(noise), format)) return 0;
  // Where the noise would be rounded away, the next number is taken.
  const int64_t steps = std::max<int64_t>(std::llround(noise / format.spacing(value)), 1);
  return value < 0 ? -steps : steps;
}

void swap_ends(std::byte* data, const View& values, size_t size) {
  const auto outer = static_cast<ptrdiff_t>(std::min<size_t>(values.shape.size(), 2));
  const Shape inner(values.shape.begin() + outer, values.shape.end());
  const size_t entry = static_cast<size_t>(element_count(inner)) * size;
  const size_t whole = static_cast<size_t>(element_count(values.shape)) * size;
  if (whole > entry) std::swap_ranges(data, data + entry, data + whole - entry);
}

double largest_change(const std::vector<double>& before, const std::vector<double>& after,
                      DType dtype) {
  if (before.size() != after.size()) return INFINITY;
  const MaskLimits mask = mask_limits(traits(dtype).component);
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

}  // namespace

std::optional<double> perturb(const View& values, Perturbation perturbation) {
  const size_t size = traits(values.dtype).size;
  if (traits(values.dtype).category != DTypeClass::kFloat || size == 1) return std::nullopt;
  const std::vector<double> before = widened(values);
  auto* data = const_cast<std::byte*>(values.data);
  const bool swaps = perturbation == Perturbation::kChangeValue;
  if (swaps) swap_ends(data, values, size);
  const FloatFormat format = format_of(values.dtype);
  for (size_t at = 0; at < before.size() && !swaps; ++at) {
    uint64_t bits = 0;
    std::memcpy(&bits, data + at * size, size);
    if (perturbation == Perturbation::kAddNoise) {
      bits += static_cast<uint64_t>(steps_of_noise(before[at], values.dtype));
    } else if (is_ordinary(before[at], format.smallest, format)) {
      bits ^= 1U;
    }
    std::memcpy(data + at * size, &bits, size);
  }
  const double change = largest_change(before, widened(values), values.dtype);
  if (change == 0) return std::nullopt;
  return swaps ? 0 : change;  // After a swap, only what should stay is judged.
}

double change_limit(DType dtype, Perturbation perturbation, double input_change) {
  if (perturbation == Perturbation::kNoChange) return 0;
  return std::max(kLeastLimit, kRoundings * traits(dtype).rounding_unit) +
         kAmplification * input_change;
}

double largest_change(const View& original, const View& perturbed) {
  if (original.shape != perturbed.shape) return INFINITY;
  return largest_change(widened(original), widened(perturbed), original.dtype);
}

double largest_undue_change(const View& original, const View& perturbed, const View& exact_original,
                            const View& exact_perturbed) {
  constexpr double kStill = 1e-11;  // What the order of a sum can do in float64.
  const std::vector<double> before = widened(original);
  const std::vector<double> from = widened(exact_original);
  const std::vector<double> to = widened(exact_perturbed);
  std::vector<double> after = widened(perturbed);
  for (size_t at = 0; at < std::min({before.size(), after.size(), from.size(), to.size()}); ++at) {
    const bool stays = from[at] == to[at] || (std::isnan(from[at]) && std::isnan(to[at])) ||
                       std::abs(from[at] / to[at] - 1) <= kStill;
    if (!stays) after[at] = before[at];
  }
  return largest_change(before, after, original.dtype);
}

}  // namespace tensorprobe
