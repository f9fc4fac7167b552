#pragma once

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

ExitStatus run_convert(const Path& source, const std::string& type, const Path& output);

}  // namespace tensorprobe
