#pragma once

// Reads a launch script as the shell would, if it were given no arguments, but runs nothing.

#include "tensorprobe/base/files.h"
#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {

// Nothing in it has been cleaned yet.
struct FileSettings {
  Entries hyperparameters;
  Entries exports;
  Entries secrets;
  std::vector<std::string> problems;
};

// `environment` has been cleaned.
FileSettings read_shell_script(const Path& path, const Entries& environment);

}  // namespace tensorprobe::setup
