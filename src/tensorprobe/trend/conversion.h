#pragma once

// Writes series in the forms that msprobe's converters give. Each throws if there is nothing to
// write. What cannot be read is a problem.

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/trend/run.h"

namespace tensorprobe::trend {

struct Conversion {
  Path input;
  Path output;
  TimeRange times;
  std::vector<Kind> kinds;  // Empty for all.
  Naming naming;

  bool takes(Kind kind) const { return kinds.empty() || std::ranges::count(kinds, kind) > 0; }
  [[noreturn]] void refuse_as_empty(const Problems& problems) const {
    if (problems.count() > 0) fail("{}", problems.texts().front());
    fail("{}: it has no figures to convert", input.string());
  }
};

// The databases of msprobe's trend viewer. With `counts_micro_steps`, each micro-step has a step
// number of its own.
void write_monitor_database(const Conversion& conversion, bool counts_micro_steps,
                            Problems& problems);
void write_dump_database(const Conversion& conversion, Problems& problems);

// TensorBoard's event files, in rank<R>/<kind>/.
void write_event_files(const Conversion& conversion, Problems& problems);

}  // namespace tensorprobe::trend
