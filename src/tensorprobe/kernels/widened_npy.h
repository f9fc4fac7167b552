#pragma once

#include "tensorprobe/base/files.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// Writes any tensor as .npy. NumPy has no bfloat16 and no 8-bit floats; float32 holds them exactly.
void write_widened_npy(const Path& path, const View& view);

}  // namespace tensorprobe
