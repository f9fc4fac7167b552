#pragma once

#include "tensorprobe/table/csv.h"

namespace tensorprobe {

// The rows of all sheets of an xlsx file, in turn, with each cell as text.
void read_workbook(const Path& path, const RowVisitor& visit);

}  // namespace tensorprobe
