#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/report/page/report_page.h"

namespace tensorprobe {

struct SearchRequest {
  Path dump;
  Path output = "output";
  double report_megabytes = kDefaultReportMegabytes;
};

// With `writes_anomalies`, it also writes msprobe's anomaly_analyze file.
int run_find_nan(const SearchRequest& request, bool writes_anomalies, const Framework& framework);

}  // namespace tensorprobe
