#include "tensorprobe/base/clock.h"

#include <fmt/chrono.h>

#include <chrono>

namespace tensorprobe {

std::string time_for_names() {
  return fmt::format("{:%Y%m%d%H%M%S}", fmt::localtime(std::time(nullptr)));
}

std::string nanoseconds_for_names() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::to_string(now.count());
}

}  // namespace tensorprobe
