#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorprobe {

// RFC 4648, standard alphabet, padded.
void append_base64(std::string& out, std::string_view bytes);
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace tensorprobe
