// What NVRTC compiles, once for each FORMAT, into a kernel called ENTRY.

#include "assembly.h"
#include "kernel.h"

using namespace tensorprobe::cuda;

// Either way a multiprocessor has 64 KB of loads under way, which is what keeps its memory busy.
constexpr int kResidentBlocks = sizeof(FORMAT::Real) == 4 && FORMAT::kSize <= 2 ? 2 : 1;

extern "C" __global__ void __launch_bounds__(kBlockThreads, kResidentBlocks) ENTRY(const Job job) {
  summarize_on_device<FORMAT>(job);
}
