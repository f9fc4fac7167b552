#pragma once

// The tensors among a module's arguments or results, and msprobe's names for them.

#include <string>
#include <vector>

#include "../reading_cache.h"
#include "../tensor_layouts.h"
#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::bindings {

struct Slots {
  std::vector<Seen> tensors;
  std::vector<std::string> suffixes;  // What follows "input" or "output" in each one's name.
};

Slots input_slots(const TensorLayouts& layouts, monitor::Dialect dialect, nanobind::handle args,
                  nanobind::handle kwargs);
Slots output_slots(const TensorLayouts& layouts, monitor::Dialect dialect, nanobind::handle result);

}  // namespace tensorprobe::bindings
