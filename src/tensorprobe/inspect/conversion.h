#pragma once

#include <array>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

inline constexpr std::array<std::string_view, 4> kFileTypes{"npy", "pt", "safetensors", "txt"};

struct Conversion {
  std::vector<Path> written;
  std::vector<std::string> problems;  // Each names a file that was not converted.
};

// Converts a tensor file, or all in a tree, into the folder `output`. For one file, `output` may be
// a file's name instead, whose extension is the type. An empty `type` is npy.
Conversion convert_tensors(const Path& source, std::string type, const Path& output);

}  // namespace tensorprobe
