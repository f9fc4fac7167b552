#pragma once

// Which modules and parameters a config means, and what their series are called.

#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// A module or a parameter: its chunk, and its path in that.
using Member = std::pair<int64_t, std::string>;

// For each member, its name in series, or nothing if it is not meant.
using Chosen = std::vector<std::optional<std::string>>;

Chosen choose_modules(const MonitorConfig& config, std::span<const Member> modules);
Chosen choose_parameters(const MonitorConfig& config, std::span<const Member> parameters);
// An empty list in the config means all modules.
Chosen choose_for_feature(const MonitorConfig& config, Kind feature,
                          std::span<const Member> modules);

// A warning for each target that is not in the model.
std::vector<std::string> unmet_targets(const MonitorConfig& config, std::span<const Member> modules,
                                       std::span<const Member> parameters);

}  // namespace tensorprobe::monitor
