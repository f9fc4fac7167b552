#pragma once

// From a tensor to the kernel's job, and from the kernel's result to a summary.

#include <array>
#include <optional>
#include <string_view>

#include "tensorprobe/kernels/cuda/device/job.h"
#include "tensorprobe/kernels/summary.h"

namespace tensorprobe::cuda {

using Result = std::array<U64, kResultWords>;

// The format of device/formats.h that reads the dtype. Empty for a complex one.
std::string_view format_of(DType dtype);

// All of a job but its buffers. `view.data` is an address on the device, and is not read.
// Nothing for a tensor that the kernel does not take; docs/gpu.md lists them.
std::optional<Job> plan_job(const View& view, const std::optional<Placement>& placement);

struct Grid {
  unsigned blocks;
  unsigned threads;
};
Grid grid_for(const Job& job, unsigned most_blocks);

Summary summary_of_result(const Result& result, DType dtype, int64_t count);

}  // namespace tensorprobe::cuda
