#pragma once

#include <cstddef>
#include <functional>

namespace tensorprobe {

// The number of cores that this process may run on.
int available_cores();

// Calls work(0) to work(count - 1) on up to `threads` threads, the caller's among them, and
// rethrows the first exception. No thread outlives the call, so the process can still fork.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& work);

}  // namespace tensorprobe
