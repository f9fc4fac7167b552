#include "tensorprobe/setup/shell_condition.h"

#include <fnmatch.h>

#include "tensorprobe/base/number.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {
namespace {

Truth truth_of(bool value) { return value ? Truth::kYes : Truth::kNo; }

Truth relation(const std::string& left, const std::string& sign, const std::string& right) {
  if (sign == "=" || sign == "==") return matches_pattern(left, right);
  if (sign == "!=") return negated(matches_pattern(left, right));
  const std::optional<Number> a = parse_number(left);
  const std::optional<Number> b = parse_number(right);
  if (!a || !b || !is_one_of(sign, "-eq -ne -lt -le -gt -ge")) return Truth::kMaybe;
  const double gap = to_double(*a) - to_double(*b);
  return truth_of(is_one_of(sign, gap < 0   ? "-ne -lt -le"
                                  : gap > 0 ? "-ne -gt -ge"
                                            : "-eq -le -ge"));
}

}  // namespace

Truth matches_pattern(const std::string& text, const std::string& pattern) {
  if (pattern != "*" && (is_hidden(text) || is_hidden(pattern))) return Truth::kMaybe;
  return truth_of(fnmatch(pattern.c_str(), text.c_str(), 0) == 0);
}

Truth shell_test(std::span<const std::string> words) {
  constexpr size_t kMostWords = 256;
  if (words.size() > kMostWords) return Truth::kMaybe;
  for (const std::string_view signs : {"|| -o", "&& -a"}) {
    for (size_t at = 1; at + 1 < words.size(); ++at) {
      if (!is_one_of(words[at], signs)) continue;
      const Truth left = shell_test(words.first(at));
      const Truth right = shell_test(words.subspan(at + 1));
      return signs.starts_with('|') ? std::max(left, right) : std::min(left, right);
    }
  }
  if (words.empty()) return Truth::kNo;
  if (words[0] == "!") return negated(shell_test(words.subspan(1)));
  if (words.size() == 3) return relation(words[0], words[1], words[2]);
  if (words.size() > 3 || is_hidden(words.back())) return Truth::kMaybe;
  if (words.size() == 1 || words[0] == "-n") return truth_of(!words.back().empty());
  return words[0] == "-z" ? truth_of(words[1].empty()) : Truth::kMaybe;
}

}  // namespace tensorprobe::setup
