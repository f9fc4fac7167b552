#pragma once

// Launches the kernel on one GPU, and takes its results.
//
// The kernel writes its result straight into the host's memory, over a pattern that marks each word
// as still to come. So the host can look for results at any time, on any thread and during any
// graph capture, with no call to the driver, and a launch needs no copy or fence.

#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tensorprobe/kernels/cuda/driver.h"
#include "tensorprobe/kernels/cuda/plan.h"

namespace tensorprobe::cuda {

// Pinned memory of the host's, as each side addresses it.
struct Mapped {
  void* on_host;
  void* on_device;
};

struct LoadedKernel {
  Kernel kernel = nullptr;
  unsigned most_blocks = 0;  // Those that the GPU runs at once.
  const float* byte_values = nullptr;
};

struct Launch {
  Mapped result;
  // It follows the stream's latest launch. The program may destroy a stream at any time, so only
  // the default one, for which this is null, is asked itself.
  Event event;
  DType dtype;
  int64_t count;

  bool has_arrived() const;
};

// Any thread may use it. Its members throw on an error of the driver's. What it allocates lasts as
// long as the process, since freeing waits for the whole GPU.
class Device {
 public:
  Device(const Driver& driver, int ordinal);

  int capability() const { return capability_; }
  // It waits for no other stream, and no other waits for it.
  Stream own_stream() const { return own_stream_; }

  // The kernel may be launched on own_stream() at once, and elsewhere when that has run.
  LoadedKernel load(const std::string& image, const std::string& entry, DType dtype);
  Mapped allocate_mapped(size_t bytes);

  bool is_capturing(Stream stream) const;
  // The stream must not be capturing.
  Launch launch(const LoadedKernel& loaded, Job job, DType dtype, int64_t count, Stream stream);
  // Waits a few milliseconds at most. True if the result is there.
  bool wait_briefly(const Launch& launch) const;
  // Once, when the result is there.
  Summary take(const Launch& launch);

 private:
  // One handle stands for another stream in each thread.
  using StreamKey = std::pair<Stream, std::thread::id>;

  static StreamKey key_of(Stream stream);
  Mapped free_result();
  DevicePointer scratch_of(Stream stream);
  Event event_of(Stream stream);
  bool has_run(const Launch& launch) const;

  const Driver& driver_;
  Context context_ = nullptr;
  Stream own_stream_ = nullptr;
  int capability_ = 0;
  unsigned multiprocessors_ = 0;

  std::mutex mutex_;
  std::vector<Mapped> free_results_;
  // Launches on one stream run one after another, so they can share their scratch.
  std::map<StreamKey, DevicePointer> scratch_;
  std::map<StreamKey, Event> events_;
};

}  // namespace tensorprobe::cuda
