#pragma once

#include <cstdint>

#include "tensorprobe/monitor/history.h"

namespace tensorprobe::monitor {

// In sound training a single small gradient often leaps tenfold. So a leap counts by itself only if
// it is far beyond what the series has ever done, and otherwise only in a step that has such a one.
enum class Leap : uint8_t { kNone, kNotable, kAlarming };

enum class Nature : uint8_t {
  kValue,     // An activation or a parameter.
  kGradient,  // One of many, with a heavy tail.
  kMoment,    // It grows from nothing, and only echoes a gradient.
  kTotal,     // The norm of all gradients together.
};

// Rounded figures are too coarse to judge below so many of their units.
inline constexpr double kLeastUnits = 100;
// A steady explosion never jumps, but ends this many thresholds above where it was.
inline constexpr double kExplosion = 20;

// `threshold` is the least factor over the median that can be a leap.
Leap leap_of(double size, const History& sizes, Nature nature, double threshold);

// Adds the size, but cuts a leap down, so that it does not hide the next.
void remember(double size, Leap leap, History& sizes);

}  // namespace tensorprobe::monitor
