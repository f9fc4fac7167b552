#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace tensorprobe {

// A number that keeps 64-bit integers exact.
using Number = std::variant<double, int64_t, uint64_t>;

inline double to_double(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

// Appends the number as Python's repr() spells it: 3, 3.0, 1e-05, nan, -inf.
void append_number(std::string& out, const Number& number);
std::string number_text(const Number& number);

// Reads the whole of `text`. NaN and infinities are accepted in any letter case.
std::optional<Number> parse_number(std::string_view text);

// Reads the whole of `text` as decimal digits, without a sign.
std::optional<int64_t> parse_index(std::string_view text);

}  // namespace tensorprobe
