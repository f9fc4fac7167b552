#pragma once

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// msprobe's SingleComparator: compares two folders of SingleSave, and writes <tag>.xlsx for each
// tag. Returns what could not be compared, each naming its file.
std::vector<std::string> compare_saved(const Path& first, const Path& second, const Path& output,
                                       int threads);

}  // namespace tensorprobe
