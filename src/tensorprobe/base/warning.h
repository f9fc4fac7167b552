#pragma once

#include <string_view>

namespace tensorprobe {

// Prints one line on standard error.
void warn(std::string_view message);

}  // namespace tensorprobe
