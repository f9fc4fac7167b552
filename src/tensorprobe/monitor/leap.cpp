#include "tensorprobe/monitor/leap.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe::monitor {
namespace {

// The size over the highest of the latest so many. Gradients shrink as a run goes on.
constexpr size_t kRecent = 32;
// In standard deviations of the logarithm. Sound gradients reach ten.
constexpr double kAlarmingDeviations = 15;

}  // namespace

Leap leap_of(double size, const History& sizes, Nature nature, double threshold) {
  if (sizes.count() < 2 || size <= std::sqrt(threshold) * sizes.rough_median()) return Leap::kNone;
  const double rise = size / sizes.quantile(0.5);
  const double jump = size / sizes.highest(kRecent);
  if (rise <= threshold || jump <= 1) return Leap::kNone;
  const bool is_notable = jump > threshold / 2 && nature != Nature::kMoment;
  bool is_alarming = false;
  if (!sizes.is_settled()) {
    is_alarming =
        nature != Nature::kMoment && jump > (nature == Nature::kTotal ? 2 : 6) * threshold;
  } else if (nature == Nature::kMoment) {
    is_alarming = jump > 4 * threshold;
  } else {
    const bool is_steady = std::log(rise) > kAlarmingDeviations * sizes.spread();
    is_alarming = jump > 3 * threshold || (is_notable && is_steady) ||
                  (nature == Nature::kTotal && jump > 0.8 * threshold) ||
                  (nature == Nature::kValue && rise > kExplosion * threshold);
  }
  return is_alarming ? Leap::kAlarming : is_notable ? Leap::kNotable : Leap::kNone;
}

void remember(double size, Leap leap, History& sizes) {
  sizes.add(leap == Leap::kAlarming ? std::min(size, 2 * sizes.highest(kRecent)) : size);
}

}  // namespace tensorprobe::monitor
