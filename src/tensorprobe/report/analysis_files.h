#pragma once

// The JSON files of msprobe's first-difference and NaN analyses, filled with our findings.

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/report/result_rows.h"

namespace tensorprobe {

// The table, record by record.
void write_records_json(const Path& path, const StepPair& pair, TableForm form);

// diff_analyze_<ns>.json. It reads the findings' records from `places` again, and returns the path.
Path write_first_difference(const Path& folder, const std::vector<Finding>& findings,
                            const std::vector<Location>& places);

// The same for anomaly_analyze_<ns>.json, in two steps, since other machines may have the records.
Json::Array anomaly_entries(const std::vector<Finding>& findings,
                            const std::vector<Location>& places);
Path write_anomalies(const Path& folder, const std::vector<Finding>& findings,
                     const Json::Array& entries);

}  // namespace tensorprobe
