#pragma once

// The JSON files of msprobe's first-difference and NaN analyses, filled with our findings.

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/report/result_rows.h"

namespace tensorprobe {

// The table, record by record.
void write_records_json(const Path& path, const StepPair& pair, TableForm form);

// diff_analyze_<ns>.json and anomaly_analyze_<ns>.json. They read the findings' records from
// `places` again, and return the path.
Path write_first_difference(const Path& folder, const std::vector<Finding>& findings,
                            const std::vector<Location>& places);
Path write_anomalies(const Path& folder, const std::vector<Finding>& findings,
                     const std::vector<Location>& places);

}  // namespace tensorprobe
