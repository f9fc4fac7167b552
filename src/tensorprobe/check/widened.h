#pragma once

#include <vector>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// The elements in row-major order. A complex number gives its two parts.
std::vector<double> widened(const View& view);

}  // namespace tensorprobe
