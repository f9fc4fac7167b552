#include "tensorprobe/check/result_judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "tensorprobe/check/metrics.h"
#include "tensorprobe/check/widened.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

// In standard deviations of the noise: the most for one element, and for a large tensor as a whole.
constexpr double kElementLimit = 8;
constexpr double kSpreadLimit = 2.5;
constexpr double kDeviationOfUniform = std::numbers::inv_sqrt3;
constexpr size_t kMedianSample = 2048;

DTypeClass kind_of(DType dtype) {
  const DTypeClass kind = traits(dtype).category;
  return kind == DTypeClass::kUnsigned ? DTypeClass::kSigned : kind;
}

std::vector<bool> unequal_words(const View& result, const View& reference) {
  const int64_t count = element_count(result.shape);
  ElementReader one(result);
  ElementReader other(reference);
  const std::byte* a = one.read(0, count);
  const std::byte* b = other.read(0, count);
  std::vector<bool> differs(static_cast<size_t>(count));
  for (size_t at = 0; at < differs.size(); ++at) {
    differs[at] = std::memcmp(a + 8 * at, b + 8 * at, 8) != 0;
  }
  return differs;
}

std::string place_text(size_t index, const Shape& shape) {
  Shape place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    place[axis] = static_cast<int64_t>(index) % shape[axis];
    index /= static_cast<size_t>(shape[axis]);
  }
  return shape.empty() ? "It" : "The element at " + shape_text(place);
}

std::string percent(double share) { return fmt::format("{:.3g}%", 100 * share); }

}  // namespace

ResultJudge::ResultJudge(int64_t index, const View& result, const View& reference,
                         NoiseProfile profile)
    : index_(index),
      dtype_(result.dtype),
      shape_(result.shape),
      format_(format_of(result.dtype)),
      profile_(profile) {
  if (result.shape != reference.shape) {
    mismatch_ = fmt::format("Its shape is {}, and should be {}.", shape_text(result.shape),
                            shape_text(reference.shape));
  } else if (kind_of(result.dtype) != kind_of(reference.dtype)) {
    mismatch_ = fmt::format("Its dtype is {}, where the float64 run gives {}.",
                            traits(result.dtype).name, traits(reference.dtype).name);
  }
  if (!mismatch_.empty() || element_count(shape_) == 0) return;
  result_ = widened(result);
  reference_ = widened(reference);
  if (traits(dtype_).is_exact() && traits(dtype_).size == 8 && traits(reference.dtype).size == 8) {
    differs_ = unequal_words(result, reference);
  }
  update();
}

void ResultJudge::add_sample(const View& sample, double scale) {
  ++samples_;
  if (result_.empty() || sample.shape != shape_) return;
  const std::vector<double> values = widened(sample);
  squares_.resize(result_.size());
  for (size_t at = 0; at < std::min(values.size(), squares_.size()); ++at) {
    const double departure = scale * (values[at] - reference_[at]);
    if (std::isfinite(departure)) squares_[at] += departure * departure;
  }
  update();
}

bool ResultJudge::wants_samples() const {
  return mismatch_.empty() && !passes() && samples_ < kMostSamples;
}

void ResultJudge::update() {
  tally_ = {};
  if (traits(dtype_).is_exact()) return tally_integers();
  floor_ = least_noise();
  tally_floats();
}

// An element of a sum that happens to be small is as uncertain as the typical one.
double ResultJudge::least_noise() const {
  const bool flushes = profile_.may_flush && dtype_ != DType::kFloat64;
  const double flushed = flushes ? format_of(DType::kFloat32).smallest : 0;
  if (!profile_.has_sums) return flushed;
  const MaskLimits mask = mask_limits(traits(dtype_).component);
  std::vector<double> noises;
  const size_t stride = reference_.size() / kMedianSample | 1U;
  for (size_t at = 0; at < reference_.size(); at += stride) {
    const double measured = squares_.empty() ? 0 : std::sqrt(squares_[at] / samples_);
    const double noise =
        std::max(measured, kDeviationOfUniform * profile_.relative * std::abs(reference_[at]));
    if (noise > 0 && mask.keeps(reference_[at])) noises.push_back(noise);
  }
  if (noises.empty()) return flushed;
  const auto middle = noises.begin() + static_cast<ptrdiff_t>((noises.size() - 1) / 2);
  std::ranges::nth_element(noises, middle);
  return std::max(*middle, flushed);
}

double ResultJudge::noise_at(size_t at) const {
  const double known = kDeviationOfUniform * profile_.relative * std::abs(reference_[at]);
  const double measured = squares_.empty() ? 0 : std::sqrt(squares_[at] / samples_);
  return std::max({known, measured, floor_});
}

double ResultJudge::limit_at(size_t at, double noise) const {
  // A little more than half a step, for a value that is rounded to float32 on its way.
  constexpr double kHalfStep = 0.5 + 0x1p-10;
  return kHalfStep * format_.spacing(reference_[at]) + kElementLimit * noise;
}

double ResultJudge::deviation_at(size_t at, double noise) const {
  return std::max(noise, kDeviationOfUniform * format_.spacing(reference_[at]) / 2);
}

double ResultJudge::spread_limit() const {
  return kSpreadLimit + (kElementLimit - kSpreadLimit) / std::sqrt(std::max(tally_.count, 1.0));
}

bool ResultJudge::explains_non_finite(size_t at) const {
  const double result = result_[at];
  const double reference = reference_[at];
  if (std::isnan(reference)) return std::isnan(result);
  if (result == reference) return true;
  const double size = std::abs(reference);
  if (std::isfinite(size) && size + limit_at(at, noise_at(at)) <= format_.largest) return false;
  // Most 8-bit dtypes have no infinity. They overflow to NaN, or to their largest number.
  if (traits(dtype_).size == 1) return !(std::abs(result) < format_.largest);
  return std::isinf(result) && std::signbit(result) == std::signbit(reference);
}

void ResultJudge::tally_floats() {
  const MaskLimits mask = mask_limits(traits(dtype_).component);
  const bool saturates = traits(dtype_).size == 1;
  double ratios = 0;
  double errors = 0;
  double deviations = 0;
  double sizes = 0;
  for (size_t at = 0; at < result_.size(); ++at) {
    const double reference = reference_[at];
    const double error = std::abs(result_[at] - reference);
    if (!std::isfinite(error) || (saturates && std::abs(reference) > format_.largest)) {
      if (!explains_non_finite(at) && tally_.wrong_non_finite++ == 0) tally_.worst = at;
      continue;
    }
    const double noise = noise_at(at);
    const double limit = limit_at(at, noise);
    const double deviation = deviation_at(at, noise);
    tally_.wrong += error > limit ? 1 : 0;
    if (error > tally_.worst_excess * limit && tally_.wrong_non_finite == 0) {
      tally_.worst = at;
      tally_.worst_excess = error / limit;
    }
    if (error == 0 && reference == 0) continue;
    ++tally_.count;
    if (error > 0) ratios += (error / deviation) * (error / deviation);
    if (!mask.keeps(reference)) continue;
    errors += error * error;
    deviations += deviation * deviation;
    sizes += reference * reference;
  }
  tally_.spread = tally_.count == 0 ? 0 : std::sqrt(ratios / tally_.count);
  tally_.error = errors == 0 ? 0 : std::sqrt(errors / sizes);
  tally_.allowed = sizes == 0 ? 0 : kSpreadLimit * std::sqrt(deviations / sizes);
}

// One that noise moves, such as the index of one of two equal values, may be anything.
void ResultJudge::tally_integers() {
  for (size_t at = 0; at < result_.size(); ++at) {
    const bool differs = differs_.empty() ? result_[at] != reference_[at] : differs_[at];
    if (!differs || (!squares_.empty() && squares_[at] > 0)) continue;
    if (tally_.wrong++ == 0) tally_.worst = at;
  }
  tally_.error = static_cast<double>(tally_.wrong) / static_cast<double>(result_.size());
}

bool ResultJudge::passes() const {
  return tally_.wrong == 0 && tally_.wrong_non_finite == 0 && tally_.spread <= spread_limit();
}

std::string ResultJudge::failure_message() const {
  const size_t parts = result_.size() / static_cast<size_t>(element_count(shape_));
  const size_t at = tally_.worst;
  const std::string example =
      fmt::format("{} is {:.9g}, and should be {:.9g}.", place_text(at / parts, shape_),
                  result_[at], reference_[at]);
  const auto some = [&](int64_t count) { return fmt::format("{} of {}", count, result_.size()); };
  if (tally_.wrong_non_finite > 0) {
    return fmt::format("NaN or Inf is out of place in {} elements. {}",
                       some(tally_.wrong_non_finite), example);
  }
  if (traits(dtype_).is_exact()) {
    return fmt::format("{} elements are wrong. {}", some(tally_.wrong), example);
  }
  if (tally_.error > tally_.allowed && std::isfinite(tally_.error)) {
    return fmt::format("It is off by {}, where rounding in {} explains {}. {}",
                       percent(tally_.error), traits(dtype_).name, percent(tally_.allowed),
                       example);
  }
  if (tally_.wrong == 0) {
    return fmt::format("Its errors are {:.3g} times those of rounding in {}. {}", tally_.spread,
                       traits(dtype_).name, example);
  }
  return fmt::format("{} elements are further off than rounding in {} explains. {}",
                     some(tally_.wrong), traits(dtype_).name, example);
}

OutputOutcome ResultJudge::outcome() const {
  OutputOutcome outcome{.index = index_,
                        .dtype = fmt::format("torch.{}", traits(dtype_).name),
                        .shape = shape_text(shape_),
                        .error = tally_.error,
                        .allowed = tally_.allowed};
  if (!mismatch_.empty()) {
    outcome.result = CheckResult::kShape;
    outcome.message = mismatch_;
  }
  if (result_.empty()) return outcome;
  outcome.metrics = standard_metrics(result_, reference_, dtype_);
  if (passes()) return outcome;
  outcome.result = tally_.wrong_non_finite > 0 ? CheckResult::kNanOrInf : CheckResult::kInaccurate;
  outcome.message = failure_message();
  return outcome;
}

std::vector<double> ResultJudge::limits() const {
  std::vector<double> limits(result_.size());
  for (size_t at = 0; at < limits.size(); ++at) {
    if (!traits(dtype_).is_exact()) {
      limits[at] = limit_at(at, noise_at(at));
    } else if (!squares_.empty() && squares_[at] > 0) {
      limits[at] = INFINITY;
    }
  }
  return limits;
}

std::vector<double> ResultJudge::deviations() const {
  std::vector<double> deviations(result_.size(), INFINITY);
  for (size_t at = 0; at < deviations.size() && !traits(dtype_).is_exact(); ++at) {
    deviations[at] = deviation_at(at, noise_at(at));
  }
  return deviations;
}

}  // namespace tensorprobe
