#pragma once

#include "tensorprobe/base/files.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

bool has_npy_dtype(DType dtype);

// Writes a contiguous copy in NumPy's format, version 1.0. The dtype must be one that NumPy has.
void write_npy(const Path& path, const View& view);

}  // namespace tensorprobe
