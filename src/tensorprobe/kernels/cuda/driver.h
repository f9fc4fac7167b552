#pragma once

// The part of CUDA's driver API that is used. It is declared here so that a build needs no CUDA;
// the tests hold these declarations to NVIDIA's header.

#include <cstddef>

#include "tensorprobe/kernels/cuda/shared_library.h"

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;

namespace tensorprobe::cuda {

using Context = CUctx_st*;
using Event = CUevent_st*;
using Kernel = CUfunc_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;
using DevicePointer = unsigned long long;

class Driver {
  SharedLibrary library_;

 public:
  static constexpr int kNotReady = 600;
  static constexpr int kWouldJoinCapture = 906;
  static constexpr int kMultiprocessorCount = 16;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr int kRelaxedCaptureMode = 2;
  static constexpr unsigned kNonBlockingStream = 1;
  static constexpr unsigned kUntimedEvent = 2;
  static constexpr unsigned kPortableAndMapped = 3;
  static constexpr size_t kPerThreadStream = 2;

  explicit Driver(const std::string& library) : library_(library) { run(init, 0U); }

  template <typename... Arguments, typename... Given>
  void run(const Function<Arguments...>& function, Given... arguments) const {
    check(function.name, function.call(arguments...));
  }

  void check(const char* function, int status) const {
    if (status == 0) return;
    const char* name = nullptr;
    if (error_name.call(status, &name) != 0 || name == nullptr) name = "an unknown error";
    fail("{} gave {} ({})", function, name, status);
  }

  Function<unsigned> init{library_, "cuInit"};
  Function<int, const char**> error_name{library_, "cuGetErrorName"};
  Function<int*, int> get_device{library_, "cuDeviceGet"};
  Function<int*, int, int> get_attribute{library_, "cuDeviceGetAttribute"};
  Function<Context*, int> retain_context{library_, "cuDevicePrimaryCtxRetain"};
  Function<Context*> get_context{library_, "cuCtxGetCurrent"};
  Function<Context> push_context{library_, "cuCtxPushCurrent_v2"};
  Function<Context*> pop_context{library_, "cuCtxPopCurrent_v2"};
  Function<int*> exchange_capture_mode{library_, "cuThreadExchangeStreamCaptureMode"};
  Function<Stream*, unsigned> create_stream{library_, "cuStreamCreate"};
  Function<Stream> query_stream{library_, "cuStreamQuery"};
  Function<Stream, int*> get_capture_status{library_, "cuStreamIsCapturing"};
  Function<Event*, unsigned> create_event{library_, "cuEventCreate"};
  Function<Event, Stream> record_event{library_, "cuEventRecord"};
  Function<Event> query_event{library_, "cuEventQuery"};
  Function<DevicePointer*, size_t> allocate{library_, "cuMemAlloc_v2"};
  Function<void**, size_t, unsigned> allocate_on_host{library_, "cuMemHostAlloc"};
  Function<DevicePointer*, void*, unsigned> map_to_device{library_, "cuMemHostGetDevicePointer_v2"};
  Function<DevicePointer, unsigned char, size_t, Stream> fill{library_, "cuMemsetD8Async"};
  Function<DevicePointer, const void*, size_t, Stream> upload{library_, "cuMemcpyHtoDAsync_v2"};
  Function<Module*, const void*> load_module{library_, "cuModuleLoadData"};
  Function<Kernel*, Module, const char*> get_kernel{library_, "cuModuleGetFunction"};
  Function<int*, Kernel, int, size_t> get_occupancy{library_,
                                                    "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Function<Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
           void**, void**>
      launch{library_, "cuLaunchKernel"};
};

// While it lives, the context is this thread's.
class InContext {
 public:
  InContext(const Driver& driver, Context context) : driver_(driver) {
    Context current = nullptr;
    driver.run(driver.get_context, &current);
    if (current == context) return;
    driver.run(driver.push_context, context);
    is_pushed_ = true;
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    Context popped = nullptr;
    if (is_pushed_) driver_.pop_context.call(&popped);
  }

 private:
  const Driver& driver_;
  bool is_pushed_ = false;
};

// While it lives, this thread may allocate and query without ruining a graph that is being captured
// from another stream.
class BesideCaptures {
 public:
  explicit BesideCaptures(const Driver& driver) : driver_(driver) {
    driver.run(driver.exchange_capture_mode, &mode_);
  }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { driver_.exchange_capture_mode.call(&mode_); }

 private:
  const Driver& driver_;
  int mode_ = Driver::kRelaxedCaptureMode;
};

}  // namespace tensorprobe::cuda
