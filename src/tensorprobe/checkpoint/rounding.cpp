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
  // What float16 makes of a bfloat16 number is one still.
  if (dtype == DType::kBFloat16) formats.push_back(DType::kFloat16);
  return formats;
}

// What a tensor may have been rounded to on its way. PyTorch narrows a float64 in two steps.
std::vector<DType> formats_between(DType source, DType format) {
  using enum DType;
  std::vector<DType> formats;
  if (source == kFloat64 && format != kFloat32) formats.push_back(kFloat32);
  if (traits(source).size > 2 && traits(format).size == 2) {
    formats.push_back(format == kFloat16 ? kBFloat16 : kFloat16);
  }
  return formats;
}

class Trial {
 public:
  // `source` is the dtype of the side that is rounded.
  Trial(const Rounding& rounding, DType source, bool is_stored)
      : rounding_(rounding),
        is_stored_(is_stored),
        only_underflows_(source == DType::kBFloat16 &&
                         (rounding.target ? rounding.target : rounding.golden) == DType::kFloat16),
        first_format_(format_of(rounding.first.value_or(DType::kFloat64))),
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

  RoundingFit finish() const {
    const bool underflowed = only_underflows_ && results_.size() == kFewestResults;
    return {rounding_, is_stored_ || underflowed || is_spread_evenly()};
  }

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
    if (rounding_.first) other = first_format_.rounded(other);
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
    const double step = std::max(format_.spacing(other), first_format_.spacing(other));
    const double steps = (std::abs(other) - std::abs(result)) / step;
    if (!std::isfinite(steps)) return;
    steps_ += std::abs(steps);
    ++quarters_[static_cast<size_t>(
        std::clamp(4 * steps + (rounding_.truncates ? 0 : 2), 0.0, 3.0))];
    if (results_.size() < kFewestResults) results_.insert(result);
  }

  Rounding rounding_;
  bool is_stored_;        // The dtypes in the files are those that were rounded to.
  bool only_underflows_;  // So few elements change, and their errors are not spread evenly.
  FloatFormat first_format_;
  FloatFormat format_;
  FloatFormat other_format_;
  int64_t nonzero_ = 0;
  int64_t changed_ = 0;
  std::array<int64_t, 4> quarters_{};  // How many errors lie in each quarter of their range.
  double steps_ = 0;
  std::set<double> results_;
};

// The ways in which one side, stored as `stored`, may come from the other.
void add_trials(std::optional<DType> Rounding::*side, DType stored, DType source,
                std::vector<Trial>& trials) {
  for (const DType format : formats_within(stored)) {
    if (format == source || format == DType::kFloat64) continue;
    const auto add = [&](bool truncates, std::optional<DType> first) {
      Rounding rounding{.truncates = truncates, .first = first};
      rounding.*side = format;
      trials.emplace_back(rounding, source,
                          format == stored && (!first || first == DType::kFloat32));
    };
    add(false, std::nullopt);
    add(true, std::nullopt);
    for (const DType first : formats_between(source, format)) add(false, first);
  }
}

std::vector<Trial> trials_between(DType target, DType golden) {
  std::vector<Trial> trials;
  add_trials(&Rounding::target, target, golden, trials);
  add_trials(&Rounding::golden, golden, target, trials);
  // Only here does neither format hold all numbers of the other.
  if (target != golden && traits(target).size == traits(golden).size) {
    trials.emplace_back(Rounding{target, golden}, DType::kFloat64, true);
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
  return fmt::format("{} {} to {}{}",
                     target ? "the target is the golden tensor" : "the golden tensor is the target",
                     truncates ? "truncated" : "rounded",
                     first ? fmt::format("{} and then to ", traits(*first).name) : "",
                     traits(target ? *target : *golden).name);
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
  std::ranges::stable_sort(fits, {}, [](const RoundingFit& fit) { return fit.rounding.truncates; });
  return fits;
}

}  // namespace tensorprobe::checkpoint
