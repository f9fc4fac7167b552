#pragma once

#include "tensorprobe/recording/record.h"
#include "tensorprobe/report/page/packer.h"

namespace tensorprobe::page {

// Max, min, mean and norm of a tensor and of its counterpart, either of which may be null. They
// have four digits, but all for integers and single numbers, and with `is_exact`.
void pack_statistics(const TensorInfo* target, const TensorInfo* golden, bool is_exact,
                     Packer& out);

}  // namespace tensorprobe::page
