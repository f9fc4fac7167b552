#include "tensorprobe/base/number.h"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace tensorprobe {
namespace {

template <typename T>
std::optional<T> parse_whole(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

}  // namespace

void append_number(std::string& out, const Number& number) {
  const double* real = std::get_if<double>(&number);
  if (real != nullptr && std::isnan(*real)) {
    out += "nan";
    return;
  }
  std::array<char, 32> buffer{};
  const char* end = std::visit(
      [&](auto value) { return fmt::format_to(buffer.data(), FMT_COMPILE("{}"), value); }, number);
  const std::string_view text(buffer.data(), static_cast<size_t>(end - buffer.data()));
  out += text;
  const auto is_mark = [](char letter) { return letter == '.' || letter == 'e' || letter == 'i'; };
  if (real != nullptr && std::ranges::none_of(text, is_mark)) out += ".0";
}

std::string number_text(const Number& number) {
  std::string text;
  append_number(text, number);
  return text;
}

std::optional<Number> parse_number(std::string_view text) {
  if (std::ranges::find(text, '.') == text.end()) {
    if (const auto value = parse_whole<int64_t>(text)) return *value;
    if (const auto value = parse_whole<uint64_t>(text)) return *value;
  }
  if (const auto value = parse_whole<double>(text)) return *value;
  return std::nullopt;
}

std::optional<int64_t> parse_index(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_whole<int64_t>(text);
}

}  // namespace tensorprobe
