#pragma once

// summarize() for tensors on NVIDIA GPUs; see docs/gpu.md. Nothing is loaded before it is needed.

#include <atomic>
#include <map>
#include <memory>

#include "tensorprobe/kernels/cuda/compiler.h"
#include "tensorprobe/kernels/cuda/device.h"

namespace tensorprobe::cuda {

struct Libraries {
  std::string driver;
  std::vector<std::string> compilers;  // NVRTC: the first that loads.
};

// A stream, and the ordinal of its GPU.
struct Lane {
  int device;
  Stream stream;
};

struct Started {
  Device* device;
  Launch launch;
};

// A process needs one, which any thread may use. It never throws for a failure of CUDA's: it warns
// once, and from then on takes no tensor of that GPU.
class FusedKernel {
 public:
  explicit FusedKernel(Libraries libraries) : libraries_(std::move(libraries)) {}

  // False after a failure, and while the stream is being captured into a graph.
  bool is_open(const Lane& lane);

  // Starts the summary and the xor checksum on an open lane, and does not wait for them. The first
  // tensor of each dtype has the kernel compiled and checked. Nothing if the tensor is not taken.
  std::optional<Started> start(const Lane& lane, const View& view,
                               const std::optional<Placement>& placement);

 private:
  struct Gpu {
    std::atomic<bool> has_failed = false;
    std::once_flag opening;
    std::optional<Device> device;
    std::optional<Mapped> check_memory;
    std::array<std::once_flag, kDTypeCount> loading;
    std::array<LoadedKernel, kDTypeCount> kernels;
  };

  Gpu& gpu_at(int ordinal);
  bool load_libraries();
  void load_kernel(Gpu& gpu, DType dtype);
  template <typename Work>
  bool attempt(int ordinal, Gpu& gpu, Work work);

  Libraries libraries_;
  std::once_flag loading_;
  std::optional<Driver> driver_;
  std::optional<Compiler> compiler_;
  std::mutex gpus_mutex_;
  std::map<int, Gpu> gpus_;
  std::mutex check_mutex_;
};

}  // namespace tensorprobe::cuda
