#include "meter.h"

#include <nanobind/stl/vector.h>

#include "../tensor_reader.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

using monitor::GaugePtr;
using monitor::Measure;
using monitor::MeasurePtr;

std::optional<View> Meter::view_of(nb::handle tensor) {
  TensorInfo info;
  const std::optional<Layout> layout = api_.plain_layout(tensor, info);
  if (!layout) return std::nullopt;
  return View{layout->address, *layout->type->dtype, info.shape, info.strides};
}

MeasurePtr Meter::read(const Layout& layout, const TensorInfo& info, const GaugePtr& gauge) const {
  auto made = std::make_shared<Measure>(Measure{{}, gauge, {info.shape, layout.type->name}});
  made->read({layout.address, *layout.type->dtype, info.shape, info.strides}, threads);
  return made;
}

MeasurePtr Meter::measure_unusual(nb::handle tensor, const GaugePtr& gauge) {
  TensorInfo info;
  if (const auto layout = cuda_ != nullptr ? api_.plain_gpu_layout(tensor, info) : std::nullopt) {
    if (const auto lane = cuda_->lane_of(api_, tensor))
      return submit(tensor, lane, *layout, info, gauge);
  }
  const nb::object unwrapped = api_.unwrap(tensor);
  const nb::object values = unwrapped.attr("values");
  const std::optional<Layout> layout =
      values.is_none() ? std::nullopt : api_.any_layout(values, info);
  if (!layout) return nullptr;
  if (!unwrapped.attr("is_remote").is(Py_True)) return read(*layout, info, gauge);
  return submit(values, cuda_ != nullptr ? cuda_->lane_of(api_, values) : std::nullopt, *layout,
                info, gauge);
}

MeasurePtr Meter::submit(nb::handle tensor, const std::optional<cuda::Lane>& lane,
                         const Layout& layout, const TensorInfo& info, const GaugePtr& gauge) {
  const int64_t count = element_count(info.shape);
  if (count == 0) return read(layout, info, gauge);
  const DType dtype = *layout.type->dtype;
  auto made = std::make_shared<Measure>(Measure{{}, gauge, {info.shape, layout.type->name}});
  const bool has_counts = !gauge->magnitudes.empty() || !gauge->values.empty();
  // The bridge cannot count in these on the device, and fetches their values.
  const bool needs_values =
      has_counts && traits(dtype).category == DTypeClass::kUnsigned && traits(dtype).size > 1;
  const bool is_started =
      lane && !needs_values &&
      cuda_->submit(*lane, {layout.address, dtype, info.shape, info.strides}, made);
  if (is_started) cuda_->collect();
  if (!is_started || has_counts) {
    api_.device_queue.attr(is_started ? "count" : "submit_with_counts")(
        ReadingHandle{made, dtype, count}, tensor, gauge->magnitudes, gauge->values);
  }
  return made;
}

MeasurePtr Meter::measure(nb::handle tensor, const GaugePtr& gauge) {
  if (!api_.is_tensor(tensor)) return nullptr;
  TensorInfo info;
  const std::optional<Layout> layout = api_.plain_layout(tensor, info);
  return layout ? read(*layout, info, gauge) : measure_unusual(tensor, gauge);
}

// Only on the host can the cache check that no collective or custom kernel has written a tensor.
MeasurePtr Meter::measure_or_reuse(const Seen& seen, const GaugePtr& gauge) {
  TensorSource source{std::make_shared<TensorInfo>()};
  TensorInfo& info = *source.info;
  const std::optional<Layout> layout = api_.plain_layout(seen.tensor, info);
  if (!layout) return measure_unusual(seen.tensor, gauge);
  const auto address = reinterpret_cast<uintptr_t>(layout->address);
  source.dtype = layout->type->dtype;
  source.data = layout->address;
  source.place = TensorPlace::of(address, *source.dtype, info.shape, info.strides);
  if (const ReadingPtr earlier = cache_.find(seen, address, source, true)) {
    auto known = std::static_pointer_cast<Measure>(earlier);
    if (known->form.shape == info.shape) return known;
    known = std::make_shared<Measure>(*known);
    known->form.shape = info.shape;
    return known;
  }
  MeasurePtr made = read(*layout, info, gauge);
  source.reading = made;
  cache_.add(seen, address, source);
  return made;
}

}  // namespace tensorprobe::bindings
