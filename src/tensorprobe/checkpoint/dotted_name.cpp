#include "tensorprobe/checkpoint/dotted_name.h"

#include <algorithm>

namespace tensorprobe::checkpoint {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// A run of digits, or one other character.
std::string_view take_token(std::string_view& text) {
  const std::string_view token =
      text.substr(0, std::max<size_t>(text.find_first_not_of("0123456789"), 1));
  text.remove_prefix(token.size());
  return token;
}

bool is_number(std::string_view token) { return token[0] >= '0' && token[0] <= '9'; }

}  // namespace

Parts parts_of(std::string_view name) {
  Parts parts;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    if (!part.empty()) parts.emplace_back(part);
  }
  return parts;
}

std::string dotted(std::span<const std::string> parts) {
  std::string name;
  for (const std::string& part : parts) name.append(name.empty() ? "" : ".").append(part);
  return name;
}

std::string_view module_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == kNowhere ? 0 : dot);
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool ends_with_parts(std::string_view name, std::string_view parts) {
  return name.ends_with(parts) &&
         (name.size() == parts.size() || name[name.size() - parts.size() - 1] == '.');
}

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != kNowhere; });
}

bool comes_before(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty()) {
    const std::string_view first = take_token(a);
    const std::string_view second = take_token(b);
    if (first == second) continue;
    const bool by_length = is_number(first) && is_number(second) && first.size() != second.size();
    return by_length ? first.size() < second.size() : first < second;
  }
  return a.size() < b.size();
}

}  // namespace tensorprobe::checkpoint
