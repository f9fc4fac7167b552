#pragma once

#include <cstddef>

namespace tensorprobe {

// For a process that does nothing but run the command.
void tune_allocator();

// For loops that allocate for each record, with the number done. Only a tuned allocator acts on it.
void expect_heap_growth(size_t records);

}  // namespace tensorprobe
