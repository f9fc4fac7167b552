#pragma once

#include <string>
#include <vector>

namespace tensorprobe {

// Rewrites what the parser cannot take of msprobe's command lines: flags of several letters with
// one dash, and the framework before the command.
std::vector<std::string> respelled(std::vector<std::string> arguments);

}  // namespace tensorprobe
