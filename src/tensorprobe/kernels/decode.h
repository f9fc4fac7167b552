#pragma once

// Widens packed elements of any real dtype. Private to the kernels.

#include <cstddef>

#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

// Whether float holds each value of this dtype, and each sum over a tile of an integer one, exactly.
bool decodes_to_float(DType dtype);

void decode(DType dtype, const std::byte* packed, size_t count, float* out);
void decode(DType dtype, const std::byte* packed, size_t count, double* out);

}  // namespace tensorprobe
