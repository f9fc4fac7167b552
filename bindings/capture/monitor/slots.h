#pragma once

// The tensors among a module's arguments or results, and msprobe's names for them.

#include <string>
#include <vector>

#include "../framework.h"
#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::bindings {

struct Slots {
  std::vector<Seen> tensors;
  std::vector<std::string> suffixes;  // What follows "input" or "output" in each one's name.
};

Slots input_slots(const Framework& api, monitor::Dialect dialect, nanobind::handle args,
                  nanobind::handle kwargs);
Slots output_slots(const Framework& api, monitor::Dialect dialect, nanobind::handle result);

}  // namespace tensorprobe::bindings
