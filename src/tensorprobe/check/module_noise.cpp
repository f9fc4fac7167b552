#include "tensorprobe/check/module_noise.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/check/widened.h"
#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

constexpr double kAmplification = 4;

// On the least change of their inputs, their results jump.
constexpr std::string_view kChoices =
    "_prelu_kernel_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward argmax "
    "argmin argsort bucketize ceil elu_backward eq floor floor_divide fmod frac ge gt "
    "hardsigmoid_backward hardswish_backward hardtanh_backward kthvalue le leaky_relu_backward lt "
    "max max_pool2d_with_indices_backward max_pool3d_with_indices_backward median min multinomial "
    "ne remainder round searchsorted sgn sign sort threshold threshold_backward topk trunc";

// Adds a multiple of `noisy - values`. Values of the size of a mask stay.
void amplify(std::span<double> values, std::span<const double> noisy, DType dtype) {
  const MaskLimits mask = mask_limits(traits(dtype).component);
  const double largest = format_of(dtype).largest;
  for (size_t at = 0; at < values.size(); ++at) {
    const double error = noisy[at] - values[at];
    if (!mask.keeps(values[at]) || !std::isfinite(error)) continue;
    values[at] = std::clamp(values[at] + kAmplification * error, -largest, largest);
  }
}

}  // namespace

void ModuleNoise::meet(std::string_view name) {
  if (name.ends_with('_')) name.remove_suffix(1);
  makes_choices_ = makes_choices_ || is_one_of(name, kChoices);
}

void ModuleNoise::observe(const OperatorUse& use, DType dtype) {
  NoiseModel model({&dtype, 1}, reduced_);
  model.observe(use, false);
  profile_.relative = std::max(profile_.relative, model.profile().relative);
  profile_.has_sums = profile_.has_sums || model.profile().has_sums;
  profile_.may_flush = profile_.may_flush || model.profile().may_flush;
  unit_ = std::max(unit_, format_of(dtype).unit);
}

// Both results have rounding errors. And a choice that flips, as a ReLU's may, is no larger in an
// amplified run. In 16 bits many flip, so their sum grows as the root of the amplification; in more
// bits one may be all there is, and the margin costs little.
double ModuleNoise::scale() const {
  if (unit_ <= format_of(DType::kFloat32).unit) return 1;
  return (makes_choices_ ? std::sqrt(kAmplification) : std::numbers::sqrt2) / kAmplification;
}

bool ModuleNoise::repeats(std::span<const std::pair<View, View>> results) const {
  std::vector<Difference> differences;
  double norm = 0;
  for (const auto& [one, other] : results) {
    if (one.shape != other.shape) return false;
    norm = std::max(norm, differences.emplace_back(difference(one, other)).kept_golden_norm);
  }
  const double limit = std::sqrt(unit_);
  return std::ranges::all_of(differences, [&](const Difference& one) {
    // A gradient that is zero by construction is all rounding.
    return one.kept_distance <= limit * std::max(one.kept_golden_norm, limit * norm);
  });
}

OperatorNoise ModuleNoise::noise_of(const OperatorUse& use, DType dtype) const {
  return NoiseModel({&dtype, 1}, reduced_).noise_of(use, false);
}

bool ModuleNoise::disturbs_input(const OperatorUse& use, DType dtype) const {
  return kAmplification * noise_of(use, dtype).inputs >= format_of(dtype).unit / 2;
}

void ModuleNoise::disturb_input(const OperatorUse& use, DType dtype, std::span<double> values) {
  std::vector<double> noisy(values.begin(), values.end());
  add_input_noise(noisy, noise_of(use, dtype).inputs, ++seed_);
  amplify(values, noisy, dtype);
}

void ModuleNoise::disturb_output(const OperatorUse& use, size_t index, DType dtype,
                                 std::span<double> values, std::span<const double> first) {
  const OperatorNoise noise = noise_of(use, dtype);
  std::vector<double> noisy(values.begin(), values.end());
  add_output_noise(noisy, noise.outputs.at(index), ++seed_);
  if (noise.of_first_input > 0 && first.size() == values.size()) {
    std::vector<double> moved(first.begin(), first.end());
    add_input_noise(moved, noise.of_first_input, ++seed_);
    for (size_t at = 0; at < moved.size(); ++at) noisy[at] += moved[at] - first[at];
  }
  amplify(values, noisy, dtype);
}

bool holds_whole_numbers(const View& view) {
  if (traits(view.dtype).size == 1) return false;
  const double most = 1 / format_of(view.dtype).unit;
  const auto is_whole = [&](double value) {
    return value == std::trunc(value) && std::abs(value) <= most;
  };
  // The first element nearly always settles it.
  return element_count(view.shape) == 0 ||
         (is_whole(widened({view.data, view.dtype, {}, {}}).front()) &&
          std::ranges::all_of(widened(view), is_whole));
}

}  // namespace tensorprobe
