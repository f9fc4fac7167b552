#include "tensor_reader.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "../python_calls.h"
#include "../python_json.h"
#include "held_tensor.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
bool TensorReader::name(nb::handle tensor, const std::string& name) {
  return names_.try_emplace(tensor.ptr(), nb::borrow(tensor), name).second;
}

const std::string* TensorReader::name_of(nb::handle tensor) const {
  const auto named = names_.find(tensor.ptr());
  return named != names_.end() ? &named->second.second : nullptr;
}

void TensorReader::set_caching(bool is_on) {
  is_caching_ = is_on;
  cache_.clear();
}

void TensorReader::lend(nb::handle tensor) {
  if (!tensor.type().is(api_.tensor_type) && !tensor.type().is(api_.parameter_type)) {
    return cache_.note_unknown_write();
  }
  TensorInfo info;
  if (const auto layout = api_.any_layout(tensor, info)) {
    cache_.note_lent(TensorPlace::of(reinterpret_cast<uintptr_t>(layout->address),
                                     *layout->type->dtype, info.shape, info.strides));
  }
}

void TensorReader::note_heir(nb::handle tensor) {
  TensorSource source{std::make_shared<TensorInfo>()};
  const auto layout = api_.is_tensor(tensor) ? api_.any_layout(tensor, *source.info) : std::nullopt;
  if (!layout) return;
  const auto address = reinterpret_cast<uintptr_t>(layout->address);
  source.dtype = layout->type->dtype;
  source.place = TensorPlace::of(address, *source.dtype, source.info->shape, source.info->strides);
  cache_.find(api_.see(tensor), address, source, false);
}

Value TensorReader::record(const Call& call, std::string_view slot, Role role, const Seen& seen) {
  TensorSource source{std::make_shared<TensorInfo>()};
  TensorInfo& info = *source.info;
  info.requires_grad = seen.requires_grad;
  if (const std::string* name = name_of(seen.tensor)) info.parameter = *name;
  if (const std::optional<Layout> layout = api_.plain_layout(seen.tensor, info)) {
    info.type = api_.tensor_name;
    info.dtype = layout->type->name;
    info.device = "cpu";
    record_values({call, slot, role, seen}, *layout, source);
  } else if (!record_on_gpu({call, slot, role, seen}, source)) {
    record_unusual({call, slot, role, seen}, source);
  }
  return {std::move(source.info)};
}

Value TensorReader::record_array(const Call& call, std::string_view slot, Role role,
                                 nb::handle tensor) {
  TensorSource source{std::make_shared<TensorInfo>()};
  TensorInfo& info = *source.info;
  const std::optional<Layout> layout = api_.any_layout(tensor, info);
  if (!layout) return {};
  info.type = "numpy.ndarray";
  info.dtype = traits(*layout->type->dtype).name;
  info.device = "cpu";
  record_values({call, slot, role, api_.see(tensor)}, *layout, source);
  return {std::move(source.info)};
}

bool TensorReader::record_on_gpu(const Mention& mention, TensorSource& source) {
  if (cuda_ == nullptr) return false;
  const nb::handle tensor = mention.dense.tensor;
  TensorInfo& info = *source.info;
  const std::optional<Layout> layout = api_.plain_gpu_layout(tensor, info);
  const std::optional<cuda::Lane> lane = layout ? cuda_->lane_of(api_, tensor) : std::nullopt;
  if (!lane) return false;
  info.type = api_.tensor_name;
  info.dtype = layout->type->name;
  info.device = "cuda:" + std::to_string(lane->device);
  record_values({mention.call, mention.slot, mention.role, mention.dense, true, lane}, *layout,
                source);
  return true;
}

void TensorReader::record_unusual(const Mention& mention, TensorSource& source) {
  const nb::object unwrapped = api_.unwrap(mention.dense.tensor);
  TensorInfo& info = *source.info;
  info.type = to_text(unwrapped.attr("type"));
  info.dtype = api_.dtype_of(mention.dense.tensor).name;
  info.device = to_text(unwrapped.attr("device"));
  info.distribution = to_json(unwrapped.attr("distribution"));
  info.form = to_json(unwrapped.attr("form"));
  const nb::object values = unwrapped.attr("values");
  const std::optional<Layout> layout =
      values.is_none() ? std::nullopt : api_.any_layout(values, info);
  if (!layout) {
    info.shape = to_shape(unwrapped.attr("shape"));
    info.strides.clear();
    info.unread = to_text(unwrapped.attr("unread"));
    if (info.unread.empty())
      info.unread = api_.dtype_of(values).dtype ? "no storage" : "unsupported dtype";
    return;
  }
  source.shard = info.distribution.is_null() ? shards_.find(mention.dense.tensor)
                                             : to_shard(unwrapped.attr("shard"));
  const bool is_remote = unwrapped.attr("is_remote").is(Py_True);
  const auto lane = is_remote && cuda_ != nullptr ? cuda_->lane_of(api_, values) : std::nullopt;
  record_values({mention.call, mention.slot, mention.role, api_.see(values), is_remote, lane},
                *layout, source, nb::cast<std::optional<uintptr_t>>(unwrapped.attr("address")));
}

// `identity` stands for the address where the values are a temporary copy.
void TensorReader::record_values(const Mention& mention, const Layout& layout, TensorSource& source,
                                 std::optional<uintptr_t> identity) {
  TensorInfo& info = *source.info;
  const DType dtype = *(source.dtype = layout.type->dtype);
  const std::vector<Cut> cuts = recorder_.cut(info);
  if (cuts.empty() && (source.shard || !shards_.is_empty())) {
    shards_.place(mention.call, mention.slot, mention.dense.tensor, source);
  }
  const std::byte* first = layout.address;
  for (const Cut& cut : cuts) {
    first += cut.start * info.strides[cut.axis] * static_cast<int64_t>(traits(dtype).size);
  }
  source.data = mention.is_remote ? nullptr : first;
  source.place = TensorPlace::of(identity.value_or(reinterpret_cast<uintptr_t>(first)), dtype,
                                 info.shape, info.strides);

  // What is read on a device leaves no values behind to be saved.
  const bool may_reuse =
      is_caching_ && !identity && !(mention.is_remote && mention.call.saves_tensors);
  const bool rereads = recorder_.config().reread;
  ReadingPtr earlier;
  if (mention.role == Role::kWritten) {
    cache_.note_write(source.place);
  } else if (may_reuse && (reuses_readings || rereads)) {
    earlier =
        cache_.find(mention.dense, reinterpret_cast<uintptr_t>(layout.address), source, !rereads);
  }
  if (!rereads) source.reading = earlier;
  if (mention.is_remote && !source.reading) submit(mention, cuts, first, source);
  recorder_.add_tensor(mention.call, mention.slot, mention.role, source,
                       rereads ? earlier : nullptr);
  if (may_reuse && source.reading != earlier) {
    cache_.add(mention.dense, reinterpret_cast<uintptr_t>(layout.address), source);
  }
  if (mention.call.holds_values) hold(mention, cuts, source);
  catch_up();
}

// The CUDA kernel's results are taken as they come, so records are written while the GPU works.
void TensorReader::catch_up() {
  constexpr size_t kFewWaiting = 4096;
  RecordQueue& queue = recorder_.queue();
  // A live check calls Python and may wait for the device, so it runs only in the bridge's drains.
  const bool is_checked = recorder_.live_check().is_on();
  if (cuda_ != nullptr && cuda_->collect() && !is_checked) queue.advance();
  if (queue.waiting() == 0) {
    bridge_has_work_ = false;
  } else if (bridge_has_work_ || is_checked || queue.waiting() > kFewWaiting) {
    api_.device_queue.attr("drain_if_due")();
  }
}

void TensorReader::hold(const Mention& mention, const std::vector<Cut>& cuts,
                        const TensorSource& source) {
  const nb::handle tensor = mention.dense.tensor;
  const nb::handle queue = api_.device_queue;
  recorder_.live_check().hold(
      mention.call, mention.slot, mention.role == Role::kInput, source,
      {.is_judged_later = recorder_.queue().waiting() > 0,
       .borrow = [&] { return borrowed_tensor(queue, tensor, cuts); },
       .copy_on_device = [&] { return copied_tensor(queue, tensor, cuts); }});
}

void TensorReader::submit(const Mention& mention, const std::vector<Cut>& cuts,
                          const std::byte* first, TensorSource& source) {
  const TensorInfo& info = *source.info;
  const int64_t count = element_count(info.shape);
  if (count == 0) return;
  source.reading = reading_for(info);
  const Shape& box = source.reading->box;
  const View values{first, *source.dtype, info.shape, info.strides};
  const bool needs_values =
      mention.call.saves_tensors || recorder_.config().summary_mode == SummaryMode::kCrc;
  if (mention.lane && !needs_values &&
      cuda_->submit(*mention.lane, box.empty() ? values : in_box(values, box), source.reading)) {
    return;
  }
  std::optional<std::pair<Shape, Shape>> shard;
  if (info.placement) shard = {info.placement->global_shape, info.placement->offset};
  api_.device_queue.attr("submit")(ReadingHandle{source.reading, *source.dtype, count},
                                   mention.dense.tensor, cuts_to_python(cuts), shard,
                                   recorder_.wants_bytes(mention.call), box);
  bridge_has_work_ = true;
}

}  // namespace tensorprobe::bindings
