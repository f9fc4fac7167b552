#include "tensorprobe/check/metrics.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/check/float_format.h"

namespace tensorprobe {
namespace {

struct Constants {
  double small;  // Up to here a value counts as small.
  double relative;
  double absolute;
  double absolute_for_benchmark;
  double ulps;
  double epsilon;  // Added to the divisor of a relative error: that of msprobe's reference.
};

Constants constants_for(DType dtype) {
  switch (traits(dtype).component) {
    case DType::kFloat32:
    case DType::kFloat64:
      return {0x1p-20, 0x1p-20, 0x1p-30, 0x1p-30, 32, 0x1p-52};
    case DType::kFloat16:
      return {0x1p-10, 0x1p-10, 0x1p-16, 1e-16, 1, 0x1p-23};
    default:
      return {0x1p-10, 0x1p-8, 1e-16, 1e-16, 1, 0x1p-8};
  }
}

struct Peak {
  double value = 0;
  size_t index = 0;

  void offer(double other, size_t at) {
    if (other > value) *this = {other, at};
  }
};

double share(double part, double whole) { return whole == 0 ? 0 : part / whole; }
double one_if(bool condition) { return condition ? 1 : 0; }

class Sums {
 public:
  explicit Sums(DType dtype) : format_(format_of(dtype)), constants_(constants_for(dtype)) {}

  void add(double result, double reference, size_t at) {
    const double cast = format_.rounded(reference);
    const bool is_same = result == cast || (std::isnan(result) && std::isnan(cast));
    ++count_;
    mismatches_ += one_if(!is_same);
    balance_ += one_if(result > cast) - one_if(result < cast);
    if (std::isfinite(result) && std::isfinite(cast)) return add_finite(result, reference, at);
    const auto clip = [&](double value) {
      return std::clamp(value, -format_.largest, format_.largest);
    };
    const bool is_close =
        std::abs(clip(result) - clip(cast)) <= constants_.relative * std::abs(clip(cast));
    ++non_finite_;
    bad_non_finite_ += one_if(!is_same && !is_close);
    for (double& within : within_) within += one_if(is_same);
    beyond_ulps_ += one_if(!is_same);
    if (!is_same) absolute_.offer(INFINITY, at);
  }

  Json to_json() const {
    const double norms = std::sqrt(result_squares_) * std::sqrt(reference_squares_);
    const double normal = count_ - non_finite_ - small_;
    return Json::Object{{"cosine", norms > 0 ? std::clamp(dot_ / norms, -1.0, 1.0)
                                             : one_if(result_squares_ == reference_squares_)},
                        {"max_abs", absolute_.value},
                        {"within_100th", within_[0] / count_},
                        {"within_1000th", within_[1] / count_},
                        {"within_10000th", within_[2] / count_},
                        {"mismatch_rate", mismatches_ / count_},
                        {"balance", std::abs(balance_) / count_},
                        {"rmse", std::sqrt(share(error_squares_, normal))},
                        {"small_rate", share(bad_small_for_benchmark_, small_)},
                        {"max_rel", relative_.value},
                        {"mean_rel", share(relative_sum_, normal)},
                        {"non_finite_rate", share(bad_non_finite_, non_finite_)},
                        {"rel_rate", share(bad_normal_, normal)},
                        {"abs_rate", share(bad_small_, small_)},
                        {"max_ulp", most_ulps_},
                        {"mean_ulp", share(ulp_sum_, count_ - non_finite_)},
                        {"ulp_rate", beyond_ulps_ / count_},
                        {"max_abs_index", absolute_.index},
                        {"max_rel_index", relative_.index},
                        {"mean_error", signed_sum_ / count_}};
  }

 private:
  void add_finite(double result, double reference, size_t at) {
    const double size = std::abs(reference);
    const double error = std::abs(result - reference);
    const double relative = error / (size + constants_.epsilon);
    const double ulps = error / format_.spacing(reference == 0 ? 1 : reference);
    dot_ += result * reference;
    result_squares_ += result * result;
    reference_squares_ += reference * reference;
    signed_sum_ += (result - reference) / std::max(size, 1.0);
    absolute_.offer(error, at);
    within_[0] += one_if(relative < 1e-2);
    within_[1] += one_if(relative < 1e-3);
    within_[2] += one_if(relative < 1e-4);
    most_ulps_ = std::max(most_ulps_, ulps);
    ulp_sum_ += ulps;
    beyond_ulps_ += one_if(ulps > constants_.ulps);
    if (size <= constants_.small) {
      ++small_;
      bad_small_ += one_if(error > constants_.absolute);
      bad_small_for_benchmark_ += one_if(error > constants_.absolute_for_benchmark);
      return;
    }
    error_squares_ += error * error;
    relative_.offer(relative, at);
    relative_sum_ += relative;
    bad_normal_ += one_if(relative > constants_.relative);
  }

  FloatFormat format_;
  Constants constants_;
  double count_ = 0, mismatches_ = 0, balance_ = 0, signed_sum_ = 0;
  double dot_ = 0, result_squares_ = 0, reference_squares_ = 0;
  double non_finite_ = 0, bad_non_finite_ = 0;
  double small_ = 0, bad_small_ = 0, bad_small_for_benchmark_ = 0;
  double error_squares_ = 0, relative_sum_ = 0, bad_normal_ = 0;
  double most_ulps_ = 0, ulp_sum_ = 0, beyond_ulps_ = 0;
  std::array<double, 3> within_{};
  Peak absolute_, relative_;
};

}  // namespace

Json standard_metrics(std::span<const double> result, std::span<const double> reference,
                      DType dtype) {
  if (traits(dtype).is_exact()) {
    double mismatches = 0;
    for (size_t at = 0; at < result.size(); ++at) mismatches += one_if(result[at] != reference[at]);
    return Json::Object{{"mismatch_rate", mismatches / static_cast<double>(result.size())}};
  }
  Sums sums(dtype);
  for (size_t at = 0; at < result.size(); ++at) sums.add(result[at], reference[at], at);
  return sums.to_json();
}

}  // namespace tensorprobe
