#pragma once

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

// Records into `output`/demo, and compares into `output`. Succeeds if the planted bug is found.
ExitStatus run_demo(const Path& output, const Framework& framework);

}  // namespace tensorprobe
