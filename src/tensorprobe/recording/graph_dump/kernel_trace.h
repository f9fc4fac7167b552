#pragma once

#include "tensorprobe/recording/trace.h"

namespace tensorprobe::graph_dump {

// A record for each launch of a kernel. docs/static-graphs.md describes them.
Trace read_kernel_trace(const Location& location);

}  // namespace tensorprobe::graph_dump
