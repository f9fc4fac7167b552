// libFuzzer's entries. run.py sets the two variables.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

#include "parsers.h"

namespace {

// The JSON value after the first key from `from` on, or nothing.
std::string_view value_after(std::string_view text, size_t from) {
  const size_t key_end = text.find("\":", from);
  if (key_end == std::string_view::npos) return {};
  const std::string_view rest = text.substr(key_end + 2);
  int depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < rest.size(); ++at) {
    const char letter = rest[at];
    if (letter == '\\') ++at;
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (depth == 0 && (letter == ',' || letter == ']' || letter == '}')) return rest.substr(0, at);
    depth += int{letter == '[' || letter == '{'} - int{letter == ']' || letter == '}'};
  }
  return {};
}

// Changed bytes are seldom still JSON, and would never get past the parser.
bool replace_value(std::string& text, std::minstd_rand& random) {
  constexpr std::array<std::string_view, 18> kStrange{"null",
                                                      "true",
                                                      "0",
                                                      "-1",
                                                      "2147483648",
                                                      "9223372036854775807",
                                                      "-9223372036854775808",
                                                      "1e308",
                                                      "1e-320",
                                                      "NaN",
                                                      "-Infinity",
                                                      "\"\"",
                                                      "[]",
                                                      "{}",
                                                      "[0]",
                                                      "[null]",
                                                      "[4294967296,4294967296]",
                                                      "[-1,9223372036854775807]"};
  const std::string_view old = value_after(text, random() % (text.size() + 1));
  if (old.empty()) return false;
  const auto at = static_cast<size_t>(old.data() - text.data());
  // Or else another value of a key that ends alike.
  const std::string key = text.substr(at - std::min<size_t>(at, 6), std::min<size_t>(at, 6));
  const std::string other(random() % 2 == 0
                              ? kStrange[random() % kStrange.size()]
                              : value_after(text, text.find(key, random() % text.size())));
  if (!other.empty()) text.replace(at, old.size(), other);
  return !other.empty();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  if (random() % 8 == 0 || !replace_value(text, random) || text.size() > most)
    return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(text, data);
  return text.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorprobe::feed(std::getenv("FUZZ_PARSER"), {reinterpret_cast<const char*>(data), size},
                    std::getenv("FUZZ_FOLDER"));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
