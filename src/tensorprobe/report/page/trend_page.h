#pragma once

#include "tensorprobe/base/files.h"
#include "tensorprobe/trend/trend.h"

namespace tensorprobe::page {

// About how many cells of charts a page of that size has room for.
size_t trend_cells(double megabytes);

// The trend must have its charts, which this coarsens until they fit. web/trend/data.js reads the
// pieces.
void write_trend_page(const Path& path, trend::Trend& trend, double most_megabytes);

}  // namespace tensorprobe::page
