#pragma once

#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe::trend {

// Changes the names of series as they are read.
struct Naming {
  // A JSON object: in each name, a key is replaced by its value. An empty path gives none.
  static Naming read_mapping(const Path& file);

  std::vector<std::pair<std::string, std::string>> replacements;

  std::string operator()(std::string name) const;
};

}  // namespace tensorprobe::trend
