#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>

namespace tensorprobe {

// "1 step", "2 steps".
std::string counted(std::integral auto count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tensorprobe
