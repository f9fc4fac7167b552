#include "cuda_queue.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "../python_view.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

cuda::Stream to_stream(nb::handle number) {
  void* stream = PyLong_AsVoidPtr(number.ptr());
  if (stream == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return static_cast<cuda::Stream>(stream);
}

bool wait_briefly(const cuda::Started& started) {
  const nb::gil_scoped_release released;
  return started.device->wait_briefly(started.launch);
}

// The kernel by itself, for tests and benchmarks.
struct Summing {
  cuda::Started started;
  std::optional<Summary> summary;

  Summary wait() {
    while (!summary) {
      if (wait_briefly(started)) summary = started.device->take(started.launch);
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    return *summary;
  }
};

std::optional<Summing> start(cuda::FusedKernel& kernel, const RawView& view, int device,
                             nb::handle stream,
                             const std::optional<std::pair<Shape, Shape>>& shard) {
  const cuda::Lane lane{device, to_stream(stream)};
  std::optional<Placement> placement;
  if (shard) placement = {shard->first, shard->second};
  const auto started =
      kernel.is_open(lane) ? kernel.start(lane, to_view(view), placement) : std::nullopt;
  return started ? std::optional(Summing{*started}) : std::nullopt;
}

nb::bytes compile(const std::vector<std::string>& compilers, std::string_view dtype,
                  int capability) {
  cuda::Compiler compiler(compilers);
  const std::string& image =
      compiler.image(cuda::format_of(parse_dtype(dtype).value()), capability);
  return nb::bytes(image.data(), image.size());
}

}  // namespace

CudaQueue* CudaQueue::of(const Framework& api) {
  const nb::object queue = nb::getattr(api.device_queue, "cuda", nb::none());
  return queue.is_none() ? nullptr : nb::cast<CudaQueue*>(queue);
}

std::optional<cuda::Lane> CudaQueue::lane_of(const Framework& api, nb::handle tensor) {
  const std::optional<int> device = api.gpu_of(tensor);
  if (!device) return std::nullopt;
  const nb::object stream =
      checked(PyObject_CallOneArg(current_stream_.ptr(), nb::int_(*device).ptr()));
  const cuda::Lane lane{*device, to_stream(stream)};
  return kernel_.is_open(lane) ? std::optional(lane) : std::nullopt;
}

bool CudaQueue::submit(const cuda::Lane& lane, const View& view, ReadingPtr reading) {
  const std::optional<Placement> placement = reading->placement;
  std::optional<cuda::Started> started;
  {
    // A launch blocks while its stream is full, and the stream may be waiting for another thread.
    const nb::gil_scoped_release released;
    started = kernel_.start(lane, view, placement);
  }
  if (started) pending_.push_back({*started, std::move(reading)});
  return started.has_value();
}

void CudaQueue::take_first() {
  const Pending& first = pending_.front();
  first.reading->complete(first.started.device->take(first.started.launch));
  pending_.pop_front();
  ++ended_;
}

// Other streams and GPUs may have gone on.
void CudaQueue::salvage() {
  for (const Pending& pending : pending_) {
    const auto& [device, launch] = pending.started;
    if (launch.has_arrived()) pending.reading->complete(device->take(launch));
  }
  abandon();
}

bool CudaQueue::collect() {
  const uint64_t before = ended_;
  while (!is_waiting_ && !pending_.empty() && pending_.front().started.launch.has_arrived())
    take_first();
  return ended_ > before;
}

bool CudaQueue::wait_for(uint64_t count, double most_seconds) {
  if (ended_ >= count || pending_.empty() || std::exchange(is_waiting_, true)) return false;
  const cuda::Started first = pending_.front().started;
  const uint64_t before = ended_;
  bool has_come = false;
  try {
    const auto start = std::chrono::steady_clock::now();
    has_come = wait_briefly(first);
    if (!has_come && ended_ == before) {
      auto& waited = pending_.front().waited;
      waited += std::chrono::steady_clock::now() - start;
      if (waited.count() > most_seconds)
        fail("a stream of the device has been stuck for {} seconds", most_seconds);
    }
  } catch (...) {
    salvage();
    throw;
  }
  is_waiting_ = false;
  if (has_come && ended_ == before) take_first();
  collect();
  return true;
}

void CudaQueue::abandon() {
  for (const Pending& pending : pending_) pending.reading->is_done = true;
  ended_ += pending_.size();
  pending_.clear();
  is_waiting_ = false;
}

void bind_cuda(nb::module_& module) {
  nb::class_<Summing>(module, "CudaSummary").def("wait", &Summing::wait);
  nb::class_<cuda::FusedKernel>(module, "CudaKernel")
      .def(
          "__init__",
          [](cuda::FusedKernel* self, const std::string& driver,
             const std::vector<std::string>& compilers) {
            new (self) cuda::FusedKernel({driver, compilers});
          },
          "driver"_a, "compilers"_a)
      .def("start", start, "view"_a, "device"_a, "stream"_a, nb::kw_only(), "shard"_a = nb::none(),
           nb::keep_alive<0, 1>());
  nb::class_<CudaQueue>(module, "CudaQueue")
      .def(nb::init<cuda::FusedKernel&, nb::object>(), "kernel"_a, "current_stream"_a,
           nb::keep_alive<1, 2>())
      .def_prop_ro("started", &CudaQueue::started)
      .def("wait_for", &CudaQueue::wait_for)
      .def("abandon", &CudaQueue::abandon);
  module.def("compile_cuda_kernel", compile, "compilers"_a, "dtype"_a, "capability"_a);
}

}  // namespace tensorprobe::bindings
