#include "tensorprobe/compare/criteria.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {

bool matches(const std::string& pattern, const Names& names) {
  const auto fits = [&](std::string_view text) {
    return !text.empty() &&
           (text == pattern || fnmatch(pattern.c_str(), std::string(text).c_str(), 0) == 0);
  };
  const auto last_part = [](std::string_view text) { return text.substr(text.rfind('.') + 1); };
  const std::string_view subject = parse_name(names.record).subject;
  if (fits(names.record) || fits(names.op) || fits(last_part(names.op)) || fits(subject) ||
      fits(last_part(subject))) {
    return true;
  }
  const std::string_view module = names.module;
  for (size_t end = module.size(); end != 0 && end != kNone; end = module.rfind('.', end - 1)) {
    if (fits(module.substr(0, end))) return true;
  }
  return false;
}

bool Criteria::ignores(const Names& names) const {
  return std::ranges::any_of(ignored,
                             [&](const std::string& pattern) { return matches(pattern, names); });
}

std::optional<double> Criteria::tolerance(const Node& node) const {
  std::optional<double> error;
  for (const OwnError& entry : tolerances) {
    if (matches(entry.pattern, Names::of(node))) error = entry.error;
  }
  return error;
}

Criteria::OwnError parse_tolerance(const std::string& text) {
  const size_t equals = text.rfind('=');
  std::string_view number = std::string_view(text).substr(equals + 1);
  const bool is_percentage = number.ends_with('%');
  if (is_percentage) number.remove_suffix(1);
  double error = 0;
  const auto [end, status] = std::from_chars(number.begin(), number.end(), error);
  if (status != std::errc() || end != number.end() || !std::isfinite(error) || error < 0 ||
      equals == 0) {
    fail("--tolerance {}: expected a relative error such as 0.01 or 1%, or PATTERN=0.01", text);
  }
  return {equals == kNone ? "*" : text.substr(0, equals), is_percentage ? error / 100 : error};
}

}  // namespace tensorprobe
