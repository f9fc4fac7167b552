#pragma once

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// Tells the format from the file or the folder. Throws, naming a file, if no tensor can be listed.
Checkpoint open_checkpoint(const Path& path);

}  // namespace tensorprobe::checkpoint
