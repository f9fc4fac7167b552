#pragma once

// The settings that a training program printed.

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe::setup {

// The last config dictionary of verl's, or else the last table of Megatron's arguments. Throws if
// there is neither, or if it is cut short.
Json read_logged_settings(const Path& path);

}  // namespace tensorprobe::setup
