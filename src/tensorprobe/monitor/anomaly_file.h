#pragma once

// msprobe's anomaly_detected/rank<R>/anomaly.json.

#include <span>

#include "tensorprobe/base/json.h"
#include "tensorprobe/monitor/anomaly.h"

namespace tensorprobe::monitor {

inline constexpr std::string_view kAnomalyFolder = "anomaly_detected";
inline constexpr std::string_view kAnomalyFile = "anomaly.json";

class AnomalyFile {
 public:
  // An earlier run's file is set aside.
  AnomalyFile(const Path& root, int64_t rank);

  void add(std::span<const Anomaly> anomalies);

 private:
  AtomicFile file_;
  bool is_empty_ = true;
};

}  // namespace tensorprobe::monitor
