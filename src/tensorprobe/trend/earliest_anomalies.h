#pragma once

#include <set>

#include "tensorprobe/base/json.h"

namespace tensorprobe::trend {

// The first `count` entries of the ranks' anomaly.json, in the job's order. `folder` is
// anomaly_detected, or the folder around it. With `steps`, only those count.
Json::Object earliest_anomalies(const Path& folder, size_t count, const std::set<int64_t>& steps);

}  // namespace tensorprobe::trend
