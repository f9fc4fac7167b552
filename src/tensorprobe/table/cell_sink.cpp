#include "tensorprobe/table/cell_sink.h"

#include <fmt/core.h>

namespace tensorprobe {

void CellSink::frames(const std::vector<std::string>& cell) { word(python_list(cell)); }

std::string python_list(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) {
    const bool has_only_single =
        item.find('\'') != std::string::npos && item.find('"') == std::string::npos;
    const char quote = has_only_single ? '"' : '\'';
    text.append(text.size() > 1 ? ", " : "") += quote;
    for (const char letter : item) {
      if (letter == '\n' || letter == '\t' || letter == '\r') {
        text += letter == '\n' ? "\\n" : letter == '\t' ? "\\t" : "\\r";
      } else if (static_cast<uint8_t>(letter) < ' ') {
        text += fmt::format("\\x{:02x}", int{letter});
      } else {
        text.append(letter == '\\' || letter == quote ? "\\" : "") += letter;
      }
    }
    text += quote;
  }
  return text + "]";
}

}  // namespace tensorprobe
