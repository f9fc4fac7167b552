#pragma once

#include "tensorprobe/kernels/cuda/device.h"

namespace tensorprobe::cuda {

inline constexpr size_t kSelfCheckBytes = size_t{1} << 19;

// Takes the kernel down each of its paths, on the device's own stream and with tensors that it puts
// into `memory`. Throws unless every figure agrees with the CPU kernel's.
void check_against_cpu(Device& device, const LoadedKernel& loaded, DType dtype,
                       const Mapped& memory);

}  // namespace tensorprobe::cuda
