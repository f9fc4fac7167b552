#pragma once

#include <functional>

#include "tensorprobe/recording/trace.h"
#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

struct DumpedTensor {
  const Record& record;
  const Leaf& leaf;
  Figures figures;
};

// Visits the tensors of calls, modules and parameters' gradients that have statistics.
void for_each_dumped_tensor(const Trace& trace,
                            const std::function<void(const DumpedTensor&)>& visit);

// What is missing from it, or keeps it from being read, is a problem.
std::optional<Trace> read_dumped_step(const Location& location, Problems& problems);

}  // namespace tensorprobe::trend
