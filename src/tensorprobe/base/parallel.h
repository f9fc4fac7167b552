#pragma once

#include <cstddef>
#include <functional>

namespace tensorprobe {

// The number of cores that this process may run on.
int available_cores();

// Calls work(0) to work(count - 1) on up to `threads` threads, the caller's among them, and
// rethrows the first exception. No thread outlives the call, so the process can still fork.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& work);

// Calls make(0, worker) to make(count - 1, worker) on up to `workers` threads. Each is followed on
// its thread by use(worker), and those calls come one at a time, in the order of the numbers.
void parallel_in_order(size_t count, size_t workers,
                       const std::function<void(size_t, size_t)>& make,
                       const std::function<void(size_t)>& use);

}  // namespace tensorprobe
