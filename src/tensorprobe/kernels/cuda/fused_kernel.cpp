#include "tensorprobe/kernels/cuda/fused_kernel.h"

#include "tensorprobe/base/warning.h"
#include "tensorprobe/kernels/cuda/self_check.h"

namespace tensorprobe::cuda {
namespace {

void say_why_not(std::string_view where, const std::exception& error) {
  warn(
      fmt::format("the CUDA kernel is not used{}: {}. Tensors are read with the framework's "
                  "operators instead, which is slower.",
                  where, error.what()));
}

}  // namespace

FusedKernel::Gpu& FusedKernel::gpu_at(int ordinal) {
  const std::lock_guard lock(gpus_mutex_);
  return gpus_[ordinal];
}

bool FusedKernel::load_libraries() {
  std::call_once(loading_, [this] {
    try {
      driver_.emplace(libraries_.driver);
      compiler_.emplace(libraries_.compilers);
    } catch (const std::exception& error) {
      say_why_not("", error);
    }
  });
  return compiler_.has_value();
}

// False if the GPU has failed, now or before.
template <typename Work>
bool FusedKernel::attempt(int ordinal, Gpu& gpu, Work work) {
  try {
    if (!gpu.has_failed) work();
  } catch (const std::exception& error) {
    if (!gpu.has_failed.exchange(true)) say_why_not(fmt::format(" on GPU {}", ordinal), error);
  }
  return !gpu.has_failed;
}

void FusedKernel::load_kernel(Gpu& gpu, DType dtype) {
  const std::lock_guard lock(check_mutex_);
  Device& device = *gpu.device;
  const std::string_view format = format_of(dtype);
  const LoadedKernel loaded =
      device.load(compiler_->image(format, device.capability()), entry_name(format), dtype);
  if (!gpu.check_memory) gpu.check_memory = device.allocate_mapped(kSelfCheckBytes);
  check_against_cpu(device, loaded, dtype, *gpu.check_memory);
  gpu.kernels[static_cast<size_t>(dtype)] = loaded;
}

bool FusedKernel::is_open(const Lane& lane) {
  if (!load_libraries()) return false;
  Gpu& gpu = gpu_at(lane.device);
  std::call_once(gpu.opening, [&] {
    attempt(lane.device, gpu, [&] { gpu.device.emplace(*driver_, lane.device); });
  });
  bool is_capturing = false;
  return attempt(lane.device, gpu, [&] { is_capturing = gpu.device->is_capturing(lane.stream); }) &&
         !is_capturing;
}

std::optional<Started> FusedKernel::start(const Lane& lane, const View& view,
                                          const std::optional<Placement>& placement) {
  const std::optional<Job> job = plan_job(view, placement);
  if (!job) return std::nullopt;
  Gpu& gpu = gpu_at(lane.device);
  const auto dtype = static_cast<size_t>(view.dtype);
  std::call_once(gpu.loading[dtype],
                 [&] { attempt(lane.device, gpu, [&] { load_kernel(gpu, view.dtype); }); });
  std::optional<Started> started;
  attempt(lane.device, gpu, [&] {
    started = {&*gpu.device, gpu.device->launch(gpu.kernels[dtype], *job, view.dtype,
                                                element_count(view.shape), lane.stream)};
  });
  return started;
}

}  // namespace tensorprobe::cuda
