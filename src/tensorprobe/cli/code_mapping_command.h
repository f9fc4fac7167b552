#pragma once

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

ExitStatus run_code_mapping(const Path& dump, const Path& ir, const Path& output);

}  // namespace tensorprobe
