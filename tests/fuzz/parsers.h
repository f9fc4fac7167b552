#pragma once

#include <string_view>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// Has one of the parsers read the bytes, and uses what it has read. A refusal is fine, and anything
// else that is thrown is not. `folder` is for scratch files. README.md lists the parsers.
void feed(std::string_view parser, std::string_view bytes, const Path& folder);

}  // namespace tensorprobe
