// Stands in for CUDA's driver and for NVRTC. Its GPUs' memory is the host's, and it runs the
// kernel's source in the emulation. tests/python/cuda_stand_in.py lists its settings.

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "emulation.h"
#include "tensorprobe/kernels/cuda/device/kernel.h"

using namespace tensorprobe::cuda;

namespace {

using Entry = void (*)(const Job&);
using Handle = uintptr_t;  // A context is its GPU's ordinal plus 1.

constexpr int kInvalidValue = 1;
constexpr int kNotFound = 500;
constexpr int kNotReady = 600;
constexpr int kLaunchFailed = 719;
constexpr int kRelaxed = 2;

const std::map<std::string_view, Entry> kEntries{
    {"Float64", summarize_on_device<Float64>}, {"Float32", summarize_on_device<Float32>},
    {"Float16", summarize_on_device<Float16>}, {"BFloat16", summarize_on_device<BFloat16>},
    {"Byte", summarize_on_device<Byte>},       {"Int16", summarize_on_device<Int16>},
    {"Int32", summarize_on_device<Int32>},     {"Int64", summarize_on_device<Int64>},
    {"UInt16", summarize_on_device<UInt16>},   {"UInt32", summarize_on_device<UInt32>},
    {"UInt64", summarize_on_device<UInt64>}};

struct Loaded {
  Handle context;
  std::string image;
  Entry entry = nullptr;
};

struct Held {
  Handle stream;
  U64* place;
  std::array<U64, kResultWords> words;
};

std::recursive_mutex mutex;
std::map<std::string, long, std::less<>> numbers;  // Settings, and counts of calls.
std::string violations;
std::vector<Held> held;
std::map<const void*, Handle> stream_of_scratch;
std::deque<Handle> events;  // Each is the stream that it was last recorded in.
Handle streams_made = 0;
thread_local std::vector<Handle> contexts;
thread_local int capture_mode = 0;

void require(bool holds, const std::string& otherwise) {
  if (!holds) emulation::violation(otherwise);
}

Handle current_context() {
  require(!contexts.empty(), "a call without a context");
  return contexts.empty() ? 0 : contexts.back();
}

bool is_captured(Handle stream) { return std::cmp_equal(stream + 1, numbers["captured"]); }

void name_stream(Handle stream) {
  current_context();
  require(std::cmp_not_equal(stream + 1, numbers["destroyed"]), "a stream that was destroyed");
}

void use_stream(Handle stream) {
  name_stream(stream);
  require(!is_captured(stream), "the use of a stream that is being captured");
}

void do_unsafe() {
  current_context();
  require(numbers["captured"] == 0 || capture_mode == kRelaxed, "an unsafe call during a capture");
}

void* allocate(size_t bytes) {
  do_unsafe();
  void* memory = std::calloc(bytes, 1);
  return numbers["last_blocks"] != 0 ? memory : std::memset(memory, 0xA5, bytes);
}

void deliver(const Held& result, size_t words) {
  std::copy_n(result.words.begin(), words, result.place);
}

// A stream that is behind finishes one launch each time that it is asked.
int advance(Handle stream) {
  do_unsafe();
  if (std::cmp_equal(stream + 1, numbers["stuck"])) return kNotReady;
  const auto is_its = [&](const Held& result) { return result.stream == stream; };
  if (const auto first = std::find_if(held.begin(), held.end(), is_its); first != held.end()) {
    deliver(*first, kResultWords);
    held.erase(first);
  }
  return std::any_of(held.begin(), held.end(), is_its) ? kNotReady : 0;
}

}  // namespace

void emulation::violation(const std::string& what) {
  if (violations.find(what) == std::string::npos) violations += what + "\n";
}

// Counts the call, and fails it if that has been asked for.
#define ENTER                        \
  const std::lock_guard lock(mutex); \
  ++numbers[__func__];               \
  if (numbers[std::string("fail ") + __func__] != 0) return kLaunchFailed

#pragma GCC visibility push(default)
extern "C" {

long* stand_in_number(const char* name) { return &numbers[name]; }
const char* stand_in_violations() { return violations.c_str(); }

void stand_in_reset() {
  numbers = {{"multiprocessors", 1}, {"capability", 90}};
  violations.clear();
  held.clear();
  stream_of_scratch.clear();
}

void stand_in_deliver() {
  for (const Held& result : std::exchange(held, {})) deliver(result, kResultWords);
}

int cuInit(unsigned) {
  ENTER;
  return 0;
}
int cuGetErrorName(int status, const char** name) {
  *name = status == kLaunchFailed ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr;
  return *name != nullptr ? 0 : kInvalidValue;
}
int cuDeviceGet(int* device, int ordinal) {
  ENTER;
  *device = ordinal;
  return 0;
}
int cuDeviceGetAttribute(int* value, int which, int) {
  ENTER;
  const long capability = numbers["capability"];
  *value = which == 16   ? numbers["multiprocessors"]
           : which == 75 ? capability / 10
                         : capability % 10;
  return 0;
}
int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  ENTER;
  *context = device + 1;
  return 0;
}
int cuCtxGetCurrent(Handle* context) {
  ENTER;
  *context = contexts.empty() ? 0 : contexts.back();
  return 0;
}
int cuCtxPushCurrent_v2(Handle context) {
  ENTER;
  contexts.push_back(context);
  ++numbers["pushed"];
  return 0;
}
int cuCtxPopCurrent_v2(Handle* context) {
  ENTER;
  *context = current_context();
  contexts.pop_back();
  --numbers["pushed"];
  return 0;
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  ENTER;
  current_context();
  std::swap(*mode, capture_mode);
  numbers["capture_mode"] = capture_mode;
  return 0;
}

int cuStreamCreate(Handle* stream, unsigned flags) {
  ENTER;
  do_unsafe();
  require(flags == 1, "a stream that the default stream waits for");
  *stream = 1'000'000 + ++streams_made;
  return 0;
}
int cuStreamIsCapturing(Handle stream, int* status) {
  ENTER;
  name_stream(stream);
  *status = is_captured(stream);
  return 0;
}
int cuStreamQuery(Handle stream) {
  ENTER;
  use_stream(stream);
  return advance(stream);
}
int cuEventCreate(Handle** event, unsigned) {
  ENTER;
  do_unsafe();
  *event = &events.emplace_back();
  return 0;
}
int cuEventRecord(Handle* event, Handle stream) {
  ENTER;
  use_stream(stream);
  *event = stream;
  return 0;
}
int cuEventQuery(const Handle* event) {
  ENTER;
  return advance(*event);
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  ENTER;
  *memory = allocate(bytes);
  return 0;
}
// A forked child does not have pinned memory.
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  ENTER;
  do_unsafe();
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*memory == MAP_FAILED || madvise(*memory, bytes, MADV_DONTFORK) != 0) return kInvalidValue;
  std::memset(*memory, 0xA5, bytes);
  return 0;
}
int cuMemHostGetDevicePointer_v2(void** mapped, void* memory, unsigned) {
  ENTER;
  *mapped = memory;
  return 0;
}
int cuMemsetD8Async(void* memory, unsigned char byte, size_t bytes, Handle stream) {
  ENTER;
  use_stream(stream);
  std::memset(memory, byte, bytes);
  stream_of_scratch[memory] = stream;
  return 0;
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Handle stream) {
  ENTER;
  use_stream(stream);
  std::memcpy(to, from, bytes);
  return 0;
}

int cuModuleLoadData(Loaded** module, const char* image) {
  ENTER;
  do_unsafe();
  const bool is_elf = std::strncmp(image, ELFMAG, SELFMAG) == 0;
  const size_t size =
      is_elf ? reinterpret_cast<const Elf64_Ehdr*>(image)->e_shoff : std::strlen(image);
  *module = new Loaded{current_context(), {image, size}};
  return 0;
}
int cuModuleGetFunction(Loaded** kernel, Loaded* module, const char* name) {
  ENTER;
  if (module->image.find(name) == std::string::npos) return kNotFound;
  module->entry = kEntries.at(std::strrchr(name, '_') + 1);
  *kernel = module;
  return 0;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Loaded*, int, size_t) {
  ENTER;
  *blocks = 2;
  return 0;
}

int cuLaunchKernel(Loaded* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned,
                   Handle stream, void** arguments, void**) {
  ENTER;
  use_stream(stream);
  require(kernel->context == current_context(), "a launch in another GPU's context");
  if (blocks == 0 || threads == 0 || threads > kBlockThreads ||
      blocks_y * blocks_z * threads_y * threads_z != 1) {
    return kInvalidValue;
  }
  Job job = *static_cast<const Job*>(arguments[0]);
  Held result{stream, job.result, {}};
  job.result = result.words.data();
  // Blocks that are skipped leave results of zeros, as if they had found nothing.
  const long last_blocks = numbers["last_blocks"];
  const unsigned skipped = last_blocks > 0 && blocks > last_blocks ? blocks - last_blocks : 0;
  if (blocks > 1) {
    require(stream_of_scratch[job.finished_blocks] == stream, "scratch that two streams share");
    *job.finished_blocks += skipped;
  }
  emulation::run_grid(skipped, blocks, threads, numbers["schedule"], [&] { kernel->entry(job); });
  if (const long word = numbers["spoiled_word"]) result.words[word - 1] ^= U64{1} << 61;
  numbers["last_stream"] = static_cast<long>(stream);
  deliver(result, numbers["behind"] != 0 ? kResultWords / 2 : kResultWords);
  if (numbers["behind"] != 0) held.push_back(result);
  return 0;
}

// A program, and its machine code, are the options that it was compiled with.
const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_COMPILATION"; }
int nvrtcVersion(int* major, int* minor) {
  ENTER;
  *major = *minor = 0;
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  ENTER;
  *count = 1;
  return 0;
}
int nvrtcGetSupportedArchs(int* targets) {
  ENTER;
  *targets = 90;
  return 0;
}
int nvrtcCreateProgram(std::string** program, const char*, const char*, int, const char**,
                       const char**) {
  ENTER;
  *program = new std::string;
  return 0;
}
int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}
int nvrtcCompileProgram(std::string* program, int count, const char** options) {
  *program = "an error in line 1\nand more";
  ENTER;
  for (int at = 0; at < count; ++at) *program += options[at];
  return 0;
}
int nvrtcGetCUBINSize(std::string* program, size_t* size) {
  *size = program->size() + 1;
  return 0;
}
int nvrtcGetCUBIN(std::string* program, char* out) {
  std::strcpy(out, program->c_str());
  return 0;
}
[[gnu::alias("nvrtcGetCUBINSize")]] int nvrtcGetPTXSize(std::string*, size_t*);
[[gnu::alias("nvrtcGetCUBINSize")]] int nvrtcGetProgramLogSize(std::string*, size_t*);
[[gnu::alias("nvrtcGetCUBIN")]] int nvrtcGetPTX(std::string*, char*);
[[gnu::alias("nvrtcGetCUBIN")]] int nvrtcGetProgramLog(std::string*, char*);

}  // extern "C"
#pragma GCC visibility pop
