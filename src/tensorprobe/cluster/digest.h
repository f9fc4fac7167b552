#pragma once

#include <string>
#include <string_view>

namespace tensorprobe {

// SHA-256, in hexadecimal.
std::string digest_of(std::string_view bytes);

}  // namespace tensorprobe
