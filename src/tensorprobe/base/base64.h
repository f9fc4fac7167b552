#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensorprobe {

// RFC 4648, standard alphabet, padded.
void append_base64(std::string& out, std::string_view bytes);
std::optional<std::string> decode_base64(std::string_view text);

// False unless the text is valid, and fills `out` exactly.
bool decode_base64(std::string_view text, std::span<char> out);

}  // namespace tensorprobe
