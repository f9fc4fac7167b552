#include "tensorprobe/base/warning.h"

#include <fmt/core.h>

#include <cstdio>

namespace tensorprobe {

void warn(std::string_view message) {
  const std::string line = fmt::format("tensorprobe: {}\n", message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace tensorprobe
