#pragma once

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe {

bool has_npy_dtype(DType dtype);

// Writes a contiguous copy in NumPy's format, version 1.0. The dtype must be one that NumPy has.
void write_npy(const Path& path, const View& view);

// Arrays of objects, which are pickles, are refused.
StoredTensors list_npy(const InputFile& file);

}  // namespace tensorprobe
