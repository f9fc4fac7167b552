#include "tensorprobe/setup/names.h"

#include <algorithm>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe::setup {
namespace {

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
char lowered(char letter) {
  return is_upper(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
}

}  // namespace

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_alphanumeric(char letter) {
  return is_digit(letter) || is_upper(letter) || is_lower(letter);
}
bool is_name_letter(char letter) { return is_alphanumeric(letter) || letter == '_'; }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = lowered(letter);
  return lower;
}

Words split(std::string_view text, std::string_view separators) {
  Words pieces;
  for (size_t at = text.find_first_not_of(separators); at != std::string_view::npos;) {
    const size_t end = std::min(text.find_first_of(separators, at), text.size());
    pieces.emplace_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return pieces;
}

Words words_of(std::string_view name) {
  std::string spaced;
  char before = ' ';
  for (const char letter : name) {
    if (is_upper(letter) && is_lower(before)) spaced += ' ';
    spaced += is_alphanumeric(letter) ? lowered(letter) : ' ';
    before = letter;
  }
  return split(spaced, " ");
}

bool has_any(const Words& words, std::string_view choices) {
  return std::ranges::any_of(words,
                             [&](const std::string& word) { return is_one_of(word, choices); });
}

std::string_view leaf_of(std::string_view name) {
  for (size_t dot = name.rfind('.'); dot != std::string_view::npos; dot = name.rfind('.')) {
    const std::string_view last = name.substr(dot + 1);
    if (!std::ranges::all_of(last, is_digit)) return last;
    name = name.substr(0, dot);
  }
  return name;
}

std::string_view section_of(std::string_view name) {
  const auto start = static_cast<size_t>(leaf_of(name).data() - name.data());
  return name.substr(0, start > 0 ? start - 1 : 0);
}

double similarity(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 256;
  if (a == b) return 1;
  a = a.substr(0, kLongest);
  b = b.substr(0, kLongest);
  std::vector<int> row(b.size() + 1);
  for (const char letter : a) {
    int diagonal = 0;
    for (size_t at = 1; at <= b.size(); ++at) {
      const int longest = letter == b[at - 1] ? diagonal + 1 : std::max(row[at], row[at - 1]);
      diagonal = row[at];
      row[at] = longest;
    }
  }
  return 2.0 * row.back() / static_cast<double>(a.size() + b.size());
}

}  // namespace tensorprobe::setup
