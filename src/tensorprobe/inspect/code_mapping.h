#pragma once

// msprobe's table of the source lines of dumped kernels.

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

struct CodeMapping {
  std::vector<Path> written;
  int64_t tensors = 0;
  int64_t matched = 0;  // With a node in the IR,
  int64_t located = 0;  // and a source line.
  std::vector<std::string> problems;
};

// Writes one table for the tensors' files, and one for the rows of statistic.csv. If `ir` is empty,
// each graph's is taken from the dump.
CodeMapping map_code(const Path& dump, const Path& ir, const Path& output);

}  // namespace tensorprobe
