#include "tensorprobe/setup/here_document.h"

#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/setup/python_literal.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

// As in `key: |` and `- >-`.
bool opens_block(std::string_view value) {
  return value.find_first_of("|>") == 0 &&
         value.find_first_not_of("+-0123456789", 1) == std::string_view::npos;
}

// Moves `at` to the last of the lines below it that are deeper than `indent`.
std::string block_text(const Words& lines, size_t indent, size_t& at) {
  std::string text;
  size_t margin = std::string::npos;
  while (at + 1 < lines.size() && lines[at + 1].find_first_not_of(' ') > indent) {
    const std::string& line = lines[++at];
    margin = std::min(margin, line.find_first_not_of(' '));
    if (margin < line.size()) text.append(line, margin).append("\n");
  }
  return text;
}

// Line by line, since the marks for unknown values would not pass a YAML parser.
Entries indented_settings(std::string_view text, const std::string& source) {
  Entries entries;
  std::vector<std::pair<size_t, std::string>> sections;  // The indent and the path of each.
  const Words lines = split(text, "\n");
  for (size_t at = 0; at < lines.size(); ++at) {
    const std::string& whole = lines[at];
    const auto value_of = [&](std::string_view rest, size_t depth) {
      return opens_block(trimmed(rest)) ? block_text(lines, depth, at) : std::string(trimmed(rest));
    };
    const std::string line = std::string(trimmed(whole.substr(0, whole.find(" #")))) + " ";
    if (line == " " || line.starts_with('#') || line.starts_with("---")) continue;
    const size_t indent = whole.find_first_not_of(" -");
    while (!sections.empty() && sections.back().first >= indent) sections.pop_back();
    const std::string section = sections.empty() ? "" : sections.back().second;
    const size_t start = line.starts_with("- ") ? 2 : 0;
    const size_t colon = line.find(": ");
    if (colon == std::string::npos || colon < start) {
      entries.push_back(
          {section, value_of(line.substr(start), whole.find_first_not_of(' ')), source});
      continue;
    }
    const std::string name =
        (section.empty() ? "" : section + ".") + line.substr(start, colon - start);
    sections.emplace_back(indent, name);
    if (colon + 2 < line.size())
      entries.push_back({name, value_of(line.substr(colon + 2), indent), source});
  }
  return entries;
}

}  // namespace

Entries document_settings(std::string_view text, std::string_view file, const std::string& source) {
  if (file.ends_with(".yaml") || file.ends_with(".yml")) return indented_settings(text, source);
  Entries entries;
  if (trimmed(text).starts_with('{')) flatten(parse_python_literal(text), source, entries);
  return entries;
}

}  // namespace tensorprobe::setup
