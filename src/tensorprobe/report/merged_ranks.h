#pragma once

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// msprobe's merge_result: puts chosen rows of the ranks' tables in `folder` side by side, in a
// sheet for each metric. `config` is its YAML file. Returns the workbook's path.
Path merge_ranks(const Path& folder, const Path& config, const Path& output);

}  // namespace tensorprobe
