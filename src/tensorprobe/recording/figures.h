#pragma once

#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// Fills in the statistics, the counts and the sketch of a tensor whose shape is set.
void fill_figures(const Summary& summary, DType dtype, TensorInfo& info);

}  // namespace tensorprobe
