#include "tensorprobe/check/moments.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tensorprobe {
namespace {

constexpr size_t kBlock = 16;
constexpr int kHalvings = 40;

struct Sums {
  double values = 0;
  double squares = 0;
};

// The quantiles of the logistic distribution, and the sums of any run of them.
class Curve {
 public:
  explicit Curve(std::span<double> points) : points_(points) {
    const auto count = static_cast<double>(points.size());
    Sums sums;
    for (size_t at = 0; at < points.size(); ++at) {
      if (at % kBlock == 0) before_block_.push_back(sums);
      const double below = static_cast<double>(at) + 0.5;
      points[at] = std::log(below / (count - below));
      sums = {sums.values + points[at], sums.squares + points[at] * points[at]};
    }
    before_block_.push_back(sums);
  }

  // The means of the values and their squares, for clamp(scale * (point - shift), low, high).
  Sums means(double shift, double scale, double low, double high) const {
    const size_t first = count_below(shift + low / scale);
    const size_t end = std::max(first, count_below(shift + high / scale));
    const Sums before = sums_before(first);
    const Sums all = sums_before(end);
    const auto inner = static_cast<double>(end - first);
    const double points = all.values - before.values;
    Sums sums{scale * (points - inner * shift),
              scale * scale *
                  std::max(0.0, all.squares - before.squares - 2 * shift * points +
                                    inner * shift * shift)};
    const auto add = [&](size_t count, double bound) {
      if (count == 0) return;
      sums.values += static_cast<double>(count) * bound;
      sums.squares += static_cast<double>(count) * bound * bound;
    };
    add(first, low);
    add(points_.size() - end, high);
    const auto count = static_cast<double>(points_.size());
    return {sums.values / count, sums.squares / count};
  }

 private:
  size_t count_below(double point) const {
    const auto count = static_cast<double>(points_.size());
    return static_cast<size_t>(std::clamp(count / (1 + std::exp(-point)) + 0.5, 0.0, count));
  }

  Sums sums_before(size_t end) const {
    Sums sums = before_block_[end / kBlock];
    for (size_t at = end - end % kBlock; at < end; ++at) {
      sums = {sums.values + points_[at], sums.squares + points_[at] * points_[at]};
    }
    return sums;
  }

  std::span<double> points_;
  std::vector<Sums> before_block_;
};

// Where a rising function reaches 0, to within the tolerance.
template <typename Function>
double root_of(Function function, double low, double high, double tolerance) {
  for (int halving = 0; halving < kHalvings; ++halving) {
    const double middle = (low + high) / 2;
    const double value = function(middle);
    if (std::abs(value) <= tolerance) break;
    (value < 0 ? low : high) = middle;
  }
  return (low + high) / 2;
}

// With mean 0 and variance 1.
void fill_standard(std::span<double> values, double low, double high) {
  constexpr double kFurthestShift = 64;
  const Curve curve(values);
  const auto shift_for = [&](double scale) {
    return root_of([&](double shift) { return -curve.means(shift, scale, low, high).values; },
                   -kFurthestShift, kFurthestShift, 1e-7);
  };
  const auto excess_variance = [&](double power) {
    const double scale = std::exp2(power);
    return curve.means(shift_for(scale), scale, low, high).squares - 1;
  };
  const double scale = std::exp2(root_of(excess_variance, -2, 18, 1e-5));
  const double shift = shift_for(scale);
  for (double& value : values) value = std::clamp(scale * (value - shift), low, high);
}

}  // namespace

void fill_with_moments(std::span<double> values, const Moments& moments) {
  const auto count = static_cast<double>(values.size());
  Sums rest{moments.mean * count, moments.mean_square * count};
  const auto place = [&](double& value, double bound) {
    value = bound;
    rest = {rest.values - bound, rest.squares - bound * bound};
  };
  if (!values.empty() && std::isfinite(moments.low)) {
    place(values.front(), moments.low);
    values = values.subspan(1);
  }
  if (!values.empty() && std::isfinite(moments.high)) {
    place(values.back(), moments.high);
    values = values.first(values.size() - 1);
  }
  if (values.empty()) return;
  const auto size = static_cast<double>(values.size());
  const double mean = std::clamp(rest.values / size, moments.low, moments.high);
  const double deviation = std::sqrt(rest.squares / size - mean * mean);
  if (!(deviation > 0) || std::isinf(deviation) || mean == moments.low || mean == moments.high) {
    std::ranges::fill(values, mean);
    return;
  }
  fill_standard(values, (moments.low - mean) / deviation, (moments.high - mean) / deviation);
  const double slack = 1e-12 * (std::abs(mean) + deviation);  // So that a ReLU's zeros are zeros.
  for (double& value : values) {
    value = mean + deviation * value;
    if (value < moments.low + slack) value = moments.low;
    if (value > moments.high - slack) value = moments.high;
  }
}

}  // namespace tensorprobe
