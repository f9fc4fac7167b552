#pragma once

// Widens packed elements of any real dtype.

#include <cstddef>

#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

void decode(DType dtype, const std::byte* packed, size_t count, float* out);
void decode(DType dtype, const std::byte* packed, size_t count, double* out);

}  // namespace tensorprobe
