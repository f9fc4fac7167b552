#include "tensorprobe/setup/shell_edit.h"

#include <fnmatch.h>

#include "tensorprobe/base/number.h"
#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {
namespace {

std::string trimmed_by(const std::string& value, std::string_view edit) {
  const bool is_front = edit[0] == '#';
  const bool is_greedy = edit.size() > 1 && edit[1] == edit[0];
  const std::string pattern(edit.substr(is_greedy ? 2 : 1));
  for (size_t step = 0; step <= value.size(); ++step) {
    const size_t length = is_greedy ? value.size() - step : step;
    const std::string cut =
        is_front ? value.substr(0, length) : value.substr(value.size() - length);
    if (fnmatch(pattern.c_str(), cut.c_str(), 0) == 0)
      return is_front ? value.substr(length) : value.substr(0, value.size() - length);
  }
  return value;
}

std::optional<std::string> replaced(std::string value, std::string_view edit) {
  const bool is_global = edit.starts_with("//");
  edit.remove_prefix(is_global ? 2 : 1);
  const std::string_view old = edit.substr(0, edit.find('/', 1));
  const std::string_view fresh = edit.substr(std::min(old.size() + 1, edit.size()));
  if (old.empty() || old.find_first_of("*?[#%") != std::string_view::npos) return std::nullopt;
  for (size_t at = value.find(old); at != std::string::npos;
       at = value.find(old, at + fresh.size())) {
    value.replace(at, old.size(), fresh);
    if (!is_global) break;
  }
  return value;
}

std::optional<std::string> sliced(const std::string& value, std::string_view edit) {
  const Words bounds = split(edit, ":");
  if (bounds.empty() || bounds.size() > 2) return std::nullopt;
  const std::optional<int64_t> start = parse_index(bounds[0]);
  const std::optional<int64_t> length =
      bounds.size() > 1 ? parse_index(bounds[1]) : std::ssize(value);
  if (!start || !length) return std::nullopt;
  return value.substr(std::min(static_cast<size_t>(*start), value.size()),
                      static_cast<size_t>(*length));
}

}  // namespace

std::optional<std::string> shell_edit(const std::string& value, std::string_view edit) {
  constexpr size_t kLongest = 4096;
  if (edit.empty() || value.size() + edit.size() > kLongest) return std::nullopt;
  if (edit[0] == '#' || edit[0] == '%') return trimmed_by(value, edit);
  if (edit[0] == '/') return replaced(value, edit);
  if (edit[0] == ':') return sliced(value, edit);
  if (edit == ",,") return lower_case(value);
  if (edit != "^^") return std::nullopt;
  std::string upper = value;
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  return upper;
}

}  // namespace tensorprobe::setup
