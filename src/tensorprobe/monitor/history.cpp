#include "tensorprobe/monitor/history.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tensorprobe::monitor {
namespace {

double quantile_of(std::array<double, History::kLength> values, size_t count, double share) {
  auto* const at = values.begin() + std::lround(share * static_cast<double>(count - 1));
  std::nth_element(values.begin(), at, values.begin() + count);
  return *at;
}

}  // namespace

void History::add(double size) {
  sizes_[count_++ % kLength] = size;
  if (count_ % (kLength / 4) == 0 || std::has_single_bit(count_)) rough_median_ = quantile(0.5);
}

double History::highest(size_t latest) const {
  double highest = 0;
  for (size_t back = 1; back <= std::min(latest, count()); ++back)
    highest = std::max(highest, sizes_[(count_ - back) % kLength]);
  return highest;
}

double History::quantile(double share) const { return quantile_of(sizes_, count(), share); }

double History::spread() const {
  constexpr double kDeviationsPerMedian = 1.4826;  // Of a normal distribution.
  const double median = quantile(0.5);
  std::array<double, kLength> deviations{};
  for (size_t at = 0; at < count(); ++at) deviations[at] = std::abs(std::log(sizes_[at] / median));
  return kDeviationsPerMedian * quantile_of(deviations, count(), 0.5);
}

}  // namespace tensorprobe::monitor
