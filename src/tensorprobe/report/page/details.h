#pragma once

#include "tensorprobe/report/page/packer.h"
#include "tensorprobe/report/page/sheet.h"

namespace tensorprobe::page {

// A row's tensors and arguments, in both runs. web/data/details.js reads it.
void pack_details(const Sheet& sheet, size_t row, Packer& out);

}  // namespace tensorprobe::page
