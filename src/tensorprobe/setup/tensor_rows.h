#pragma once

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

// The weights, the buffers or the inputs of one step.
Rows compare_tensors(Item item, const std::vector<Held>& target, const std::vector<Held>& golden);

}  // namespace tensorprobe::setup
