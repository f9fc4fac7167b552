#include "tensorprobe/checkpoint/rounding.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "tensorprobe/check/float_format.h"
#include "tensorprobe/checkpoint/deviation.h"
#include "tensorprobe/checkpoint/weight_reader.h"

namespace tensorprobe::checkpoint {
namespace {

bool are_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// The formats that a tensor's values may have been through.
std::vector<DType> formats_within(DType dtype) {
  std::vector<DType> formats{dtype};
  for (const DType format : {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                             DType::kFloat8E4M3FN, DType::kFloat8E5M2}) {
    if (traits(format).size < traits(dtype).size) formats.push_back(format);
  }
  return formats;
}

class Trial {
 public:
  Trial(const Rounding& rounding, bool is_stored)
      : rounding_(rounding),
        is_stored_(is_stored),
        format_(format_of(rounding.target ? *rounding.target : *rounding.golden)),
        other_format_(format_of(rounding.golden.value_or(DType::kFloat64))) {}

  bool fits(const std::vector<double>& targets, const std::vector<double>& goldens) {
    const std::vector<double>& results = rounding_.target ? targets : goldens;
    const std::vector<double>& others = rounding_.target ? goldens : targets;
    for (size_t at = 0; at < results.size(); ++at) {
      if (!gives(others[at], results[at])) return false;
      if (!is_stored_) tally(others[at], results[at]);
    }
    return true;
  }

  RoundingFit finish() const { return {rounding_, is_stored_ || is_spread_evenly()}; }

 private:
  static constexpr size_t kFewestResults = 3;

  // Rounding changes nearly all elements, by errors from all over their range.
  bool is_spread_evenly() const {
    if (results_.size() < kFewestResults || 2 * changed_ < nonzero_) return false;
    const auto changed = static_cast<double>(changed_);
    if (steps_ < changed / 16) return false;
    const double fewest = changed / 10 - 0.55 * std::sqrt(changed);
    if (static_cast<double>(std::ranges::min(quarters_)) < fewest) return false;
    if (rounding_.truncates) return fewest > 0;
    const int64_t shrunk = quarters_[2] + quarters_[3];
    return changed_ < 12 || (shrunk > 0 && shrunk < changed_);
  }

  bool gives(double other, double result) const {
    if (rounding_.target && rounding_.golden) {
      const double least = std::min(std::abs(other), std::abs(result));
      return are_same(other, result)
                 ? lie_on_grids(other, result)
                 : 2 * std::abs(other - result) <=
                           format_.spacing(least) + other_format_.spacing(least) &&
                       std::isfinite(other - result) && lie_on_grids(other, result);
    }
    if (!rounding_.truncates || !std::isfinite(other))
      return are_same(format_.rounded(other), result);
    const double step = format_.spacing(other);
    return std::trunc(other / step) * step == result;
  }

  bool lie_on_grids(double other, double result) const {
    return are_same(format_.rounded(result), result) &&
           are_same(other_format_.rounded(other), other);
  }

  void tally(double other, double result) {
    if (!std::isfinite(other) || other == 0) return;
    ++nonzero_;
    if (other == result) return;
    ++changed_;
    const double steps = (std::abs(other) - std::abs(result)) / format_.spacing(other);
    if (!std::isfinite(steps)) return;
    steps_ += std::abs(steps);
    ++quarters_[static_cast<size_t>(
        std::clamp(4 * steps + (rounding_.truncates ? 0 : 2), 0.0, 3.0))];
    if (results_.size() < kFewestResults) results_.insert(result);
  }

  Rounding rounding_;
  bool is_stored_;  // The dtypes in the files are those that were rounded to.
  FloatFormat format_;
  FloatFormat other_format_;
  int64_t nonzero_ = 0;
  int64_t changed_ = 0;
  std::array<int64_t, 4> quarters_{};  // How many errors lie in each quarter of their range.
  double steps_ = 0;
  std::set<double> results_;
};

std::vector<Trial> trials_between(DType target, DType golden) {
  using enum DType;
  std::vector<Trial> trials;
  for (const bool truncates : {false, true}) {
    for (const DType format : formats_within(target)) {
      if (format == golden || format == kFloat64) continue;
      trials.emplace_back(Rounding{format, std::nullopt, truncates}, format == target);
    }
    for (const DType format : formats_within(golden)) {
      if (format == target || format == kFloat64) continue;
      trials.emplace_back(Rounding{std::nullopt, format, truncates}, format == golden);
    }
  }
  // Only here does neither format hold all numbers of the other.
  if (target != golden && traits(target).size == traits(golden).size) {
    trials.emplace_back(Rounding{target, golden}, true);
  }
  return trials;
}

}  // namespace

std::string Rounding::text() const {
  if (target && golden) {
    return fmt::format(
        "both are one tensor, rounded to {} in the target and to {} in the golden checkpoint",
        traits(*target).name, traits(*golden).name);
  }
  return fmt::format("{} {} to {}",
                     target ? "the target is the golden tensor" : "the golden tensor is the target",
                     truncates ? "truncated" : "rounded", traits(target ? *target : *golden).name);
}

std::vector<RoundingFit> roundings_between(const Weight& target, const Weight& golden) {
  if (traits(target.dtype).is_exact() || traits(golden.dtype).is_exact()) return {};
  std::vector<Trial> trials =
      trials_between(traits(target.dtype).component, traits(golden.dtype).component);
  std::vector<double> targets;
  std::vector<double> goldens;
  for_each_tile(target, golden, [&](const Box& /*box*/, const View& t, const View& g) {
    widen(t, targets);
    widen(g, goldens);
    std::vector<Trial> fitting;
    for (Trial& trial : trials) {
      if (trial.fits(targets, goldens)) fitting.push_back(std::move(trial));
    }
    trials = std::move(fitting);
    return !trials.empty();
  });
  std::vector<RoundingFit> fits;
  fits.reserve(trials.size());
  for (const Trial& trial : trials) fits.push_back(trial.finish());
  return fits;
}

}  // namespace tensorprobe::checkpoint
