#include "tensorprobe/base/typed_text.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

size_t comment_length(std::string_view rest) {
  if (rest.starts_with("//") || rest.starts_with('#'))
    return std::min(rest.find('\n'), rest.size());
  const size_t end = rest.starts_with("/*") ? rest.find("*/", 2) : std::string::npos;
  return end == std::string::npos ? 0 : end + 2;
}

}  // namespace

std::string_view without_byte_order_mark(std::string_view text, const Path& path) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail("{}: the file is saved as UTF-16; save it as UTF-8", path.string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text;
}

std::string read_typed_text(const Path& path) {
  const MappedFile file{InputFile(path, kMostTypedBytes)};
  return std::string(without_byte_order_mark(file.bytes(), path));
}

std::string strict_json_text(std::string text) {
  size_t comma = std::string::npos;  // The last token, if it was a comma.
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t comment = comment_length(std::string_view(text).substr(at));
    for (size_t inside = at; inside < at + comment; ++inside) {
      if (text[inside] != '\n') text[inside] = ' ';
    }
    const char letter = text[at];
    if (kSpace.find(letter) != std::string::npos) continue;
    if ((letter == '}' || letter == ']') && comma != std::string::npos) text[comma] = ' ';
    comma = letter == ',' ? at : std::string::npos;
    if (letter != '"') continue;
    for (++at; at < text.size() && text[at] != '"'; ++at) {
      if (text[at] == '\\') ++at;
    }
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace tensorprobe
