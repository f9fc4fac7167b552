#pragma once

#include "tensorprobe/base/files.h"
#include "tensorprobe/trend/trend.h"

namespace tensorprobe::page {

// How many cells of charts a page of that size has room for.
size_t trend_cells(double megabytes);

// The trend must have its charts. web/trend/data.js reads the pieces.
void write_trend_page(const Path& path, const trend::Trend& trend);

}  // namespace tensorprobe::page
