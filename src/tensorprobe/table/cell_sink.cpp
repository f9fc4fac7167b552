#include "tensorprobe/table/cell_sink.h"

#include <fmt/core.h>

#include <algorithm>

namespace tensorprobe {
namespace {

void append_escaped(std::string& text, char letter) {
  text += '\\';
  if (letter == '\n' || letter == '\t' || letter == '\r') {
    text += letter == '\n' ? 'n' : letter == '\t' ? 't' : 'r';
  } else if (static_cast<uint8_t>(letter) < ' ') {
    text += fmt::format("x{:02x}", int{letter});
  } else {
    text += letter;
  }
}

}  // namespace

void CellSink::frames(const std::vector<std::string>& cell) { word(python_list(cell)); }

std::string python_list(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) {
    const bool has_only_single =
        item.find('\'') != std::string::npos && item.find('"') == std::string::npos;
    const char quote = has_only_single ? '"' : '\'';
    const auto needs_escape = [quote](char letter) {
      return static_cast<uint8_t>(letter) < ' ' || letter == '\\' || letter == quote;
    };
    text.append(text.size() > 1 ? ", " : "") += quote;
    for (std::string_view rest = item; !rest.empty();) {
      const auto plain =
          static_cast<size_t>(std::ranges::find_if(rest, needs_escape) - rest.begin());
      text += rest.substr(0, plain);
      if (plain == rest.size()) break;
      append_escaped(text, rest[plain]);
      rest.remove_prefix(plain + 1);
    }
    text += quote;
  }
  return text + "]";
}

}  // namespace tensorprobe
