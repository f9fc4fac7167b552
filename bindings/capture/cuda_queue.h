#pragma once

#include <chrono>
#include <deque>

#include "framework.h"
#include "tensorprobe/capture/reading.h"
#include "tensorprobe/kernels/cuda/fused_kernel.h"

namespace tensorprobe::bindings {

// The readings that the CUDA kernel has been started on, in that order. It runs no Python code.
class CudaQueue {
 public:
  // `current_stream` takes a GPU's ordinal, and gives the handle of the framework's stream there.
  CudaQueue(cuda::FusedKernel& kernel, nanobind::object current_stream)
      : kernel_(kernel), current_stream_(std::move(current_stream)) {}

  // That of the bridge's device queue, if it has one.
  static CudaQueue* of(const Framework& api);

  // Nothing if the tensor is on no GPU, the kernel has failed there, or a graph is being captured.
  std::optional<cuda::Lane> lane_of(const Framework& api, nanobind::handle tensor);
  // False if the kernel does not take the tensor.
  bool submit(const cuda::Lane& lane, const View& view, ReadingPtr reading);

  // Completes the readings whose results have come, without waiting. False if there were none.
  bool collect();
  uint64_t started() const { return ended_ + pending_.size(); }
  // False if the first `count` readings are done. Else it waits briefly, and collects. After an
  // error, or `most_seconds` of waiting for one result, it gives up those not there, and throws.
  bool wait_for(uint64_t count, double most_seconds);
  // Gives up the rest. It touches no memory of CUDA's, which a forked child does not have.
  void abandon();

 private:
  struct Pending {
    cuda::Started started;
    ReadingPtr reading;
    std::chrono::duration<double> waited{};
  };

  void take_first();
  void salvage();

  cuda::FusedKernel& kernel_;
  nanobind::object current_stream_;
  std::deque<Pending> pending_;
  uint64_t ended_ = 0;
  bool is_waiting_ = false;  // For the first, with the GIL released. Nobody else may take it.
};

void bind_cuda(nanobind::module_& module);

}  // namespace tensorprobe::bindings
