#include "tensorprobe/kernels/cuda/device.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "tensorprobe/kernels/decode.h"

namespace tensorprobe::cuda {
namespace {

// A NaN, which no sum is. A key or a checksum may have these bits by chance; that result is then
// taken when its stream is idle.
constexpr U64 kStillToCome = 0x7FF5'C3A9'6E1B'D847;
constexpr size_t kResultsAtOnce = 4096;
constexpr int kMostResidentBlocks = 2;
constexpr size_t kCounterBytes = 128;

volatile U64* words_of(const Mapped& result) { return static_cast<volatile U64*>(result.on_host); }

void mark_as_still_to_come(const Mapped& result) {
  std::fill_n(static_cast<U64*>(result.on_host), kResultWords, kStillToCome);
}

template <typename T>
T* to_pointer(DevicePointer address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

bool Launch::has_arrived() const {
  const volatile U64* words = words_of(result);
  for (size_t word = 0; word < kResultWords; ++word) {
    if (words[word] == kStillToCome) return false;
  }
  return true;
}

Device::Device(const Driver& driver, int ordinal) : driver_(driver) {
  int device = 0;
  driver.run(driver.get_device, &device, ordinal);
  const auto attribute = [&](int which) {
    int value = 0;
    driver.run(driver.get_attribute, &value, which, device);
    return value;
  };
  capability_ = 10 * attribute(Driver::kCapabilityMajor) + attribute(Driver::kCapabilityMinor);
  multiprocessors_ = static_cast<unsigned>(attribute(Driver::kMultiprocessorCount));
  // The context that CUDA's runtime, and so every framework, uses.
  driver.run(driver.retain_context, &context_, device);
  const InContext in(driver, context_);
  const BesideCaptures beside(driver);
  driver.run(driver.create_stream, &own_stream_, Driver::kNonBlockingStream);
}

LoadedKernel Device::load(const std::string& image, const std::string& entry, DType dtype) {
  const InContext in(driver_, context_);
  const BesideCaptures beside(driver_);
  Module module = nullptr;
  LoadedKernel loaded;
  driver_.run(driver_.load_module, &module, image.c_str());
  driver_.run(driver_.get_kernel, &loaded.kernel, module, entry.c_str());
  int resident = 0;
  driver_.run(driver_.get_occupancy, &resident, loaded.kernel, int{kBlockThreads}, size_t{0});
  loaded.most_blocks =
      multiprocessors_ * static_cast<unsigned>(std::clamp(resident, 1, kMostResidentBlocks));
  if (traits(dtype).size > 1) return loaded;

  std::array<uint8_t, 256> patterns{};
  std::array<float, 256> values{};
  std::iota(patterns.begin(), patterns.end(), uint8_t{0});
  decode(dtype, reinterpret_cast<const std::byte*>(patterns.data()), patterns.size(),
         values.data());
  DevicePointer table = 0;
  driver_.run(driver_.allocate, &table, sizeof values);
  // The driver takes a copy of memory that is not pinned before it returns.
  driver_.run(driver_.upload, table, values.data(), sizeof values, own_stream_);
  loaded.byte_values = to_pointer<const float>(table);
  return loaded;
}

Mapped Device::allocate_mapped(size_t bytes) {
  const InContext in(driver_, context_);
  const BesideCaptures beside(driver_);
  void* on_host = nullptr;
  DevicePointer on_device = 0;
  driver_.run(driver_.allocate_on_host, &on_host, bytes, Driver::kPortableAndMapped);
  driver_.run(driver_.map_to_device, &on_device, on_host, 0U);
  return {on_host, to_pointer<void>(on_device)};
}

bool Device::is_capturing(Stream stream) const {
  const InContext in(driver_, context_);
  int capture = 0;
  const int status = driver_.get_capture_status.call(stream, &capture);
  if (status == Driver::kWouldJoinCapture) return true;
  driver_.check(driver_.get_capture_status.name, status);
  return capture != 0;
}

Mapped Device::free_result() {
  const std::lock_guard lock(mutex_);
  if (free_results_.empty()) {
    const Mapped all = allocate_mapped(kResultsAtOnce * sizeof(Result));
    for (size_t at = kResultsAtOnce; at-- > 0;) {
      free_results_.push_back(
          {static_cast<Result*>(all.on_host) + at, static_cast<Result*>(all.on_device) + at});
      mark_as_still_to_come(free_results_.back());
    }
  }
  const Mapped result = free_results_.back();
  free_results_.pop_back();
  return result;
}

Device::StreamKey Device::key_of(Stream stream) {
  const bool is_per_thread = reinterpret_cast<size_t>(stream) == Driver::kPerThreadStream;
  return {stream, is_per_thread ? std::this_thread::get_id() : std::thread::id()};
}

Event Device::event_of(Stream stream) {
  if (stream == nullptr) return nullptr;
  const std::lock_guard lock(mutex_);
  Event& known = events_[key_of(stream)];
  if (known != nullptr) return known;
  const BesideCaptures beside(driver_);
  Event made = nullptr;
  driver_.run(driver_.create_event, &made, Driver::kUntimedEvent);
  return known = made;
}

// The count of finished blocks, then a result for each block.
DevicePointer Device::scratch_of(Stream stream) {
  const std::lock_guard lock(mutex_);
  DevicePointer& known = scratch_[key_of(stream)];
  if (known != 0) return known;
  const BesideCaptures beside(driver_);
  DevicePointer made = 0;
  driver_.run(driver_.allocate, &made,
              kCounterBytes + sizeof(Result) * multiprocessors_ * kMostResidentBlocks);
  driver_.run(driver_.fill, made, U8{0}, kCounterBytes, stream);
  return known = made;
}

Launch Device::launch(const LoadedKernel& loaded, Job job, DType dtype, int64_t count,
                      Stream stream) {
  const InContext in(driver_, context_);
  const Grid grid = grid_for(job, loaded.most_blocks);
  if (grid.blocks > 1) {
    const DevicePointer scratch = scratch_of(stream);
    job.finished_blocks = to_pointer<U32>(scratch);
    job.partial_results = to_pointer<U64>(scratch + kCounterBytes);
  }
  Event event = event_of(stream);
  const Mapped result = free_result();
  job.result = static_cast<U64*>(result.on_device);
  job.byte_values = loaded.byte_values;
  void* arguments[] = {&job};
  driver_.run(driver_.launch, loaded.kernel, grid.blocks, 1U, 1U, grid.threads, 1U, 1U, 0U, stream,
              arguments, nullptr);
  if (event != nullptr) driver_.run(driver_.record_event, event, stream);
  return {result, event, dtype, count};
}

bool Device::has_run(const Launch& launch) const {
  const bool has_event = launch.event != nullptr;
  if (!has_event && is_capturing(nullptr)) return false;  // To ask would ruin the capture.
  const InContext in(driver_, context_);
  const BesideCaptures beside(driver_);
  const int status =
      has_event ? driver_.query_event.call(launch.event) : driver_.query_stream.call(nullptr);
  if (status == Driver::kNotReady) return false;
  driver_.check(has_event ? driver_.query_event.name : driver_.query_stream.name, status);
  return true;
}

bool Device::wait_briefly(const Launch& launch) const {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!launch.has_arrived()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
    } else if (waited < 2ms) {
      std::this_thread::sleep_for(20us);
    } else {
      // After an error on the GPU the result never comes.
      if (!has_run(launch)) return false;
      if (words_of(launch.result)[kSketchAt] == kStillToCome)
        fail("the CUDA kernel gave no result");
      break;
    }
  }
  return true;
}

Summary Device::take(const Launch& launch) {
  Result result;
  std::copy_n(words_of(launch.result), result.size(), result.begin());
  mark_as_still_to_come(launch.result);
  {
    const std::lock_guard lock(mutex_);
    free_results_.push_back(launch.result);
  }
  return summary_of_result(result, launch.dtype, launch.count);
}

}  // namespace tensorprobe::cuda
