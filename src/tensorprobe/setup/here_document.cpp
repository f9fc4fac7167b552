#include "tensorprobe/setup/here_document.h"

#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/setup/python_literal.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

// Line by line, since the marks for unknown values would not pass a YAML parser.
Entries indented_settings(std::string_view text, const std::string& source) {
  Entries entries;
  std::vector<std::pair<size_t, std::string>> sections;  // The indent and the path of each.
  for (const std::string& whole : split(text, "\n")) {
    const std::string line = std::string(trimmed(whole.substr(0, whole.find(" #")))) + " ";
    if (line == " " || line.starts_with('#') || line.starts_with("---")) continue;
    const size_t indent = whole.find_first_not_of(" -");
    while (!sections.empty() && sections.back().first >= indent) sections.pop_back();
    const std::string section = sections.empty() ? "" : sections.back().second;
    const size_t start = line.starts_with("- ") ? 2 : 0;
    const size_t colon = line.find(": ");
    if (colon == std::string::npos || colon < start) {
      entries.push_back({section, std::string(trimmed(line.substr(start))), source});
      continue;
    }
    const std::string name =
        (section.empty() ? "" : section + ".") + line.substr(start, colon - start);
    sections.emplace_back(indent, name);
    if (colon + 2 < line.size())
      entries.push_back({name, std::string(trimmed(line.substr(colon + 2))), source});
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
