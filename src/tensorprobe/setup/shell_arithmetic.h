#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorprobe::setup {

// The value of integers joined by + - * / % **, comparisons, ?: and brackets. None for anything
// else, and where it would overflow or divide by zero.
std::optional<int64_t> shell_arithmetic(std::string_view expression);

}  // namespace tensorprobe::setup
