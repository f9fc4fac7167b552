#pragma once

// Files that people type and editors save.

#include <string>
#include <string_view>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// The file's text without its byte-order mark. Throws, with the remedy, on UTF-16.
std::string read_typed_text(const Path& path);
std::string_view without_byte_order_mark(std::string_view text, const Path& path);

// Blanks out comments (//, /* */ and #) and trailing commas. Line numbers stay as they were.
std::string strict_json_text(std::string text);

std::string_view trimmed(std::string_view text);

}  // namespace tensorprobe
