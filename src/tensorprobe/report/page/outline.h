#pragma once

#include "tensorprobe/report/page/marks.h"
#include "tensorprobe/report/page/packer.h"
#include "tensorprobe/report/page/sheet.h"

namespace tensorprobe::page {

// What the tree, the plot, the search and the dataflow need of a row. web/data/outline.js reads it.
void pack_outline(const Sheet& sheet, size_t row, const Mark& mark, Packer& out);

}  // namespace tensorprobe::page
