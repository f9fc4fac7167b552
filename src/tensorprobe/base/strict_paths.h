#pragma once

// The option --strict-paths, for machines that are shared with people whom one does not trust.

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// While one lives, check_path() is in force in the whole process.
class StrictPaths {
 public:
  StrictPaths();
  StrictPaths(const StrictPaths&) = delete;
  StrictPaths& operator=(const StrictPaths&) = delete;
  ~StrictPaths();
};

// Throws if the path, or a folder named in it, is a symbolic link, belongs to another user, or can
// be written by anyone. Warns if its group can write it. Parts that do not exist pass.
void check_path(const Path& path);

}  // namespace tensorprobe
