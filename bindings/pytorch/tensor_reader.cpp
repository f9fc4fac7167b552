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
namespace {

Shape to_shape(nb::handle tuple) {
  Shape shape(static_cast<size_t>(PyTuple_Size(tuple.ptr())));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = to_integer(PyTuple_GET_ITEM(tuple.ptr(), axis));
  }
  return shape;
}

// A view of freed storage, such as a resharded parameter, has its offset for an address.
bool has_memory(nb::handle tensor, const std::byte* data, DType dtype, const Shape& shape) {
  static const Name storage_offset("storage_offset");
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 44;
  const auto address = reinterpret_cast<uintptr_t>(data);
  return address > kBeyondAnyOffset || element_count(shape) == 0 ||
         address > nb::cast<uintptr_t>(storage_offset.call(tensor)) * traits(dtype).size;
}

}  // namespace

bool TensorReader::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(api_.tensor_type.ptr()));
}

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
  if (const auto layout = any_layout(tensor, info)) {
    cache_.note_lent(TensorPlace::of(reinterpret_cast<uintptr_t>(layout->address),
                                     *layout->type->dtype, info.shape, info.strides));
  }
}

void TensorReader::note_heir(nb::handle tensor) {
  TensorSource source{std::make_shared<TensorInfo>()};
  const auto layout = is_tensor(tensor) ? any_layout(tensor, *source.info) : std::nullopt;
  if (!layout) return;
  const auto address = reinterpret_cast<uintptr_t>(layout->address);
  source.dtype = layout->type->dtype;
  source.place = TensorPlace::of(address, *source.dtype, source.info->shape, source.info->strides);
  cache_.find(Seen::of(tensor), address, source, false);
}

const TensorReader::KnownDType& TensorReader::dtype_of(nb::handle tensor) {
  static const Name attribute("dtype");
  const nb::object dtype = attribute.of(tensor);
  if (const auto known = dtypes_.find(dtype.ptr()); known != dtypes_.end()) return known->second;
  const std::string name = to_text(dtype);
  return dtypes_.try_emplace(dtype.ptr(), KnownDType{dtype, name, parse_dtype(name)}).first->second;
}

std::optional<TensorReader::Layout> TensorReader::plain_layout(nb::handle tensor,
                                                               TensorInfo& info) {
  static const Name is_neg("is_neg");
  static const Name is_conj("is_conj");
  const nb::handle kind = tensor.type();
  if (api_.host_is_device || (!kind.is(api_.tensor_type) && !kind.is(api_.parameter_type))) {
    return std::nullopt;
  }
  std::optional<Layout> layout;
  if (!viewer_.is_available()) {
    static const Name is_cpu("is_cpu");
    if (is_cpu.is_true_of(tensor)) layout = any_layout(tensor, info);
  } else if (const auto view = viewer_.view(tensor); view && view->device_type == DLTensor::kCpu) {
    info.shape.assign(view->shape, view->shape + view->dimensions);
    info.strides.assign(view->strides, view->strides + view->dimensions);
    auto known = std::ranges::find_if(dlpack_dtypes_,
                                      [&](const auto& pair) { return pair.first == view->dtype; });
    const KnownDType* type = known != dlpack_dtypes_.end() ? known->second : &dtype_of(tensor);
    if (known == dlpack_dtypes_.end()) dlpack_dtypes_.emplace_back(view->dtype, type);
    const std::byte* data = static_cast<const std::byte*>(view->data) + view->byte_offset;
    if (type->dtype && has_memory(tensor, data, *type->dtype, info.shape)) layout = {type, data};
  }
  if (!layout || is_neg.call(tensor).is(Py_True)) return std::nullopt;
  const bool is_complex = traits(*layout->type->dtype).category == DTypeClass::kComplex;
  return is_complex && is_conj.call(tensor).is(Py_True) ? std::nullopt : layout;
}

std::optional<TensorReader::Layout> TensorReader::any_layout(nb::handle tensor, TensorInfo& info) {
  static const Name layout("layout");
  static const Name is_nested("is_nested");
  static const Name shape("shape");
  static const Name stride("stride");
  const KnownDType& type = dtype_of(tensor);
  if (!type.dtype || !layout.of(tensor).is(api_.strided) || is_nested.is_true_of(tensor))
    return std::nullopt;
  const nb::object pointer = api_.pointer_of(tensor);
  if (!pointer.is_valid()) return std::nullopt;
  const auto* data = static_cast<const std::byte*>(PyLong_AsVoidPtr(pointer.ptr()));
  info.shape = to_shape(shape.of(tensor));
  info.strides = to_shape(stride.call(tensor));
  if (!has_memory(tensor, data, *type.dtype, info.shape)) return std::nullopt;
  return Layout{&type, data};
}

Value TensorReader::record(const Call& call, std::string_view slot, Role role, const Seen& seen) {
  TensorSource source{std::make_shared<TensorInfo>()};
  TensorInfo& info = *source.info;
  info.requires_grad = seen.requires_grad;
  if (const std::string* name = name_of(seen.tensor)) info.parameter = *name;
  if (const std::optional<Layout> layout = plain_layout(seen.tensor, info)) {
    info.type = "torch.Tensor";
    info.dtype = layout->type->name;
    info.device = "cpu";
    record_values({call, slot, role, seen}, *layout, source);
  } else {
    record_unusual({call, slot, role, seen}, source);
  }
  return {std::move(source.info)};
}

Value TensorReader::record_array(const Call& call, std::string_view slot, Role role,
                                 nb::handle tensor) {
  TensorSource source{std::make_shared<TensorInfo>()};
  TensorInfo& info = *source.info;
  const std::optional<Layout> layout = any_layout(tensor, info);
  if (!layout) return {};
  info.type = "numpy.ndarray";
  info.dtype = traits(*layout->type->dtype).name;
  info.device = "cpu";
  record_values({call, slot, role, Seen::of(tensor)}, *layout, source);
  return {std::move(source.info)};
}

void TensorReader::record_unusual(const Mention& mention, TensorSource& source) {
  const nb::object unwrapped = api_.unwrap(mention.dense.tensor);
  TensorInfo& info = *source.info;
  info.type = to_text(unwrapped.attr("type"));
  info.dtype = dtype_of(mention.dense.tensor).name;
  info.device = to_text(unwrapped.attr("device"));
  info.distribution = to_json(unwrapped.attr("distribution"));
  info.form = to_json(unwrapped.attr("form"));
  const nb::object values = unwrapped.attr("values");
  const std::optional<Layout> layout = values.is_none() ? std::nullopt : any_layout(values, info);
  if (!layout) {
    info.shape = to_shape(unwrapped.attr("shape"));
    info.strides.clear();
    info.unread = to_text(unwrapped.attr("unread"));
    if (info.unread.empty())
      info.unread = dtype_of(values).dtype ? "no storage" : "unsupported dtype";
    return;
  }
  if (const nb::object shard = unwrapped.attr("shard"); !shard.is_none()) {
    info.placement = {to_shape(shard[0]), to_shape(shard[1])};
  }
  const bool is_remote = unwrapped.attr("is_remote").is(Py_True);
  record_values({mention.call, mention.slot, mention.role, Seen::of(values), is_remote}, *layout,
                source, nb::cast<std::optional<uintptr_t>>(unwrapped.attr("address")));
}

// `identity` stands for the address where the values are a temporary copy.
void TensorReader::record_values(const Mention& mention, const Layout& layout, TensorSource& source,
                                 std::optional<uintptr_t> identity) {
  TensorInfo& info = *source.info;
  const DType dtype = *(source.dtype = layout.type->dtype);
  const std::vector<Cut> cuts = recorder_.cut(info);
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
  if (mention.is_remote && !source.reading) submit(mention, cuts, source);
  recorder_.add_tensor(mention.call, mention.slot, mention.role, source,
                       rereads ? earlier : nullptr);
  if (may_reuse && source.reading != earlier) {
    cache_.add(mention.dense, reinterpret_cast<uintptr_t>(layout.address), source);
  }
  if (mention.call.holds_values) hold(mention, cuts, source);
  if (recorder_.queue().waiting() > 0) api_.device_queue.attr("drain_if_due")();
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
                          TensorSource& source) {
  const TensorInfo& info = *source.info;
  const int64_t count = element_count(info.shape);
  if (count == 0) return;
  std::optional<std::pair<Shape, Shape>> shard;
  if (info.placement) shard = {info.placement->global_shape, info.placement->offset};
  source.reading = std::make_shared<Reading>(Reading{.placement = info.placement});
  api_.device_queue.attr("submit")(ReadingHandle{source.reading, *source.dtype, count},
                                   mention.dense.tensor, cuts_to_python(cuts), shard,
                                   recorder_.wants_bytes(mention.call));
}

}  // namespace tensorprobe::bindings
