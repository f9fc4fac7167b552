#pragma once

#include <memory>
#include <span>

#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// The files that one rank writes while it runs: the database, and those that the config asks for.
// Nothing is created until it is needed. The config may differ from call to call.
class Outputs {
 public:
  // The catalog must outlive it, and may grow.
  Outputs(const Catalog& catalog, Place place);
  ~Outputs();

  // What it has written outlasts a kill. The anomalies may have begun in earlier steps.
  void write(const MonitorConfig& config, const Step& step, std::span<const Anomaly> anomalies);

  // The rank's own, which this creates.
  Path folder(const MonitorConfig& config);

 private:
  struct Files;
  Files& files_for(const MonitorConfig& config);

  const Catalog& catalog_;
  Place place_;
  std::unique_ptr<Files> files_;
};

}  // namespace tensorprobe::monitor
