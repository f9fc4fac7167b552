#pragma once

// Checks the calls of a recording on disk.

#include "tensorprobe/check/checker.h"

namespace tensorprobe {

// In the order of the run. They point into the trace.
std::vector<CheckTask> tasks_of(const Trace& trace, const Location& location);

// Tells the options what kind of recording it is.
void adapt_to(const Trace& trace, CheckOptions& options);
// The same, by the first of its files that can be read.
void adapt_to(const Layout& layout, CheckOptions& options);

// `on_progress` is given the part that is done, from 0 to 1.
void check_dump(const Layout& layout, Checker& checker,
                const std::function<void(double)>& on_progress);

}  // namespace tensorprobe
