#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/cli/layout_flags.h"
#include "tensorprobe/report/page/report_page.h"

namespace tensorprobe {

struct ReportRequest {
  Path dump;
  Path output = "output";
  double report_megabytes = kDefaultReportMegabytes;
  Layouts layouts;  // Only the first counts.
  bool merges_ranks = false;
};

// Unlike find-nan, it goes on past a NaN.
ExitStatus run_report(const ReportRequest& request);

}  // namespace tensorprobe
