#pragma once

// The layout of series.db, which docs/trend.md describes.

#include <string>

#include "tensorprobe/monitor/series.h"
#include "tensorprobe/table/database.h"

namespace tensorprobe::monitor {

inline constexpr std::string_view kSeriesFile = "series.db";
// It has the same layout, and takes the steps while a reader keeps series.db locked.
inline constexpr std::string_view kWaitingFile = "series.waiting.db";

struct Origin : Place {
  int64_t writers = 1;  // How many of the job's ranks the config asks to write.
};

void create_series_schema(Database& database);
// False for a file that holds nothing yet. Throws for another program's, or a later version's.
bool has_series_schema(Database& database);

// `, "norm", "max"` and so on, in the order of Figure.
std::string figure_columns();

}  // namespace tensorprobe::monitor
