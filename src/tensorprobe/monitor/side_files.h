#pragma once

// What the monitor writes beside its series, in msprobe's layouts.

#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// module_struct.json: the shape and dtype of each activation and of its gradient.
Path write_structure(const MonitorConfig& config, const Step& step, const Catalog& catalog);

// stack_info.csv: each module's name and where it was called.
void write_stacks(const Path& folder,
                  const std::vector<std::pair<std::string, std::string>>& stacks);

// The gradient probe's files, for one rank.
class ProbeFiles {
 public:
  // Its signs are written at once. Its checksum waits for the summary.
  void add(const MonitorConfig& config, const Step& step, const std::string& name,
           const View& gradient);
  void write_summary(const MonitorConfig& config, const Step& step, const Catalog& catalog);

 private:
  std::map<std::string, uint32_t> checksums_;
};

}  // namespace tensorprobe::monitor
