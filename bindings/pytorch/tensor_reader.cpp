#include "tensor_reader.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../python_calls.h"
#include "../python_json.h"
#include "tensorprobe/recording/names.h"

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

}  // namespace

Seen Seen::of(nb::handle tensor) {
  static const Name name("requires_grad");
  const bool requires_grad = name.is_true_of(tensor);
  return {nb::borrow(tensor), requires_grad, version_of(tensor, requires_grad)};
}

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
  static const Name shape("shape");
  static const Name stride("stride");
  const nb::object pointer =
      is_tensor(tensor) && is_plain(tensor) ? api_.pointer_of(tensor) : nb::object();
  if (!pointer.is_valid() || !dtype_of(tensor).dtype) return;
  cache_.note_lent(TensorPlace::of(nb::cast<uintptr_t>(pointer), *dtype_of(tensor).dtype,
                                   to_shape(shape.of(tensor)), to_shape(stride.call(tensor))));
}

const TensorReader::KnownDType& TensorReader::dtype_of(nb::handle tensor) {
  static const Name attribute("dtype");
  const nb::object dtype = attribute.of(tensor);
  if (const auto known = dtypes_.find(dtype.ptr()); known != dtypes_.end()) return known->second;
  const std::string name = to_text(dtype);
  return dtypes_.try_emplace(dtype.ptr(), KnownDType{dtype, name, parse_dtype(name)}).first->second;
}

bool TensorReader::is_plain(nb::handle tensor) {
  static const Name is_cpu("is_cpu");
  static const Name layout("layout");
  static const Name is_nested("is_nested");
  static const Name is_conj("is_conj");
  static const Name is_neg("is_neg");
  const nb::handle type = tensor.type();
  if (!type.is(api_.tensor_type) && !type.is(api_.parameter_type)) return false;
  if (!is_cpu.is_true_of(tensor) || !layout.of(tensor).is(api_.strided)) return false;
  const std::optional<DType> dtype = dtype_of(tensor).dtype;
  return dtype && !is_nested.is_true_of(tensor) && is_neg.call(tensor).is(Py_False) &&
         (traits(*dtype).category != DTypeClass::kComplex || is_conj.call(tensor).is(Py_False));
}

// Null unless the tensor has memory of a known dtype.
TensorReader::SourcePtr TensorReader::lay_out(const Request& request, nb::handle pointer,
                                              std::vector<Cut>& cuts) {
  static const Name shape("shape");
  static const Name stride("stride");
  static const Name storage_offset("storage_offset");
  const nb::handle tensor = request.dense.tensor;
  const KnownDType& type = dtype_of(tensor);
  if (!type.dtype || !pointer.is_valid()) return nullptr;
  const auto item_size = static_cast<int64_t>(traits(*type.dtype).size);
  auto source = std::make_shared<TensorSource>();
  source->address = nb::cast<uintptr_t>(pointer);
  TensorInfo& info = source->info;
  info.shape = to_shape(shape.of(tensor));
  // A view of freed storage, such as a resharded parameter, has its offset for an address.
  const auto offset = static_cast<uintptr_t>(to_integer(storage_offset.call(tensor)) * item_size);
  if (source->address <= offset && element_count(info.shape) > 0) return nullptr;

  info.type = "torch.Tensor";
  info.dtype = type.name;
  info.strides = to_shape(stride.call(tensor));
  info.device = request.device.empty() ? "cpu" : request.device;
  const Shape whole = info.shape;
  cuts = recorder_.cuts_for(info.shape, request.parameter != nullptr);
  int64_t skipped = 0;
  for (const Cut& cut : cuts) skipped += cut.start * info.strides[cut.axis] * item_size;
  if (cuts.empty()) {
    info.placement = request.placement;
  } else {
    info.form = Json::Object{{"cut_from", Json::Array(whole.begin(), whole.end())}};
  }
  const auto* data = static_cast<const std::byte*>(PyLong_AsVoidPtr(pointer.ptr()));
  source->values = {request.device.empty() && data != nullptr ? data + skipped : nullptr,
                    *type.dtype, info.shape, info.strides};
  source->place = TensorPlace::of(source->address + static_cast<uintptr_t>(skipped), *type.dtype,
                                  info.shape, info.strides);
  return source;
}

TensorReader::SourcePtr TensorReader::find_cached(const Request& request, nb::handle pointer) {
  if (request.role == Role::kWritten || !pointer.is_valid()) return nullptr;
  SourcePtr source =
      cache_.find(request.dense.tensor, request.dense.version, nb::cast<uintptr_t>(pointer));
  if (!source || source->info.placement != request.placement) return nullptr;
  // What is read on a device leaves no values behind to be saved.
  if (source->values->data == nullptr && request.call.saves_tensors) return nullptr;
  if (!recorder_.config().reread) return source;
  if (source->values->data != nullptr) check_unchanged(request, *source);
  return nullptr;
}

void TensorReader::check_unchanged(const Request& request, const TensorSource& cached) {
  if (!cached.reading || !cached.reading->summary) return;
  Reading fresh{.placement = cached.reading->placement};
  recorder_.read(fresh, *cached.values);
  if (fresh.content == cached.reading->content) return;
  recorder_.output().report(fmt::format(
      "{} has changed since it was last seen, though no call wrote it and its version counter "
      "stands still",
      slot_name(request.call.record.name, request.slot)));
}

TensorReader::SourcePtr TensorReader::locate(const Request& request, nb::handle pointer) {
  std::vector<Cut> cuts;
  SourcePtr source = lay_out(request, pointer, cuts);
  if (!source) return nullptr;
  const bool is_on_device = !request.device.empty();
  if (request.role == Role::kWritten) {
    cache_.note_write(source->place);
  } else if (!recorder_.config().reread && !(is_on_device && request.call.saves_tensors)) {
    source->reading = cache_.find_alias(*source, request.dense.version);
  }
  const int64_t count = element_count(source->info.shape);
  if (is_on_device && !source->reading && count > 0) {
    auto reading = std::make_shared<Reading>();
    reading->placement = source->info.placement;
    std::vector<std::tuple<size_t, int64_t, int64_t>> narrowings;
    narrowings.reserve(cuts.size());
    for (const Cut& cut : cuts) narrowings.emplace_back(cut.axis, cut.start, cut.length);
    std::optional<std::pair<Shape, Shape>> shard;
    if (const auto& placement = reading->placement)
      shard = {placement->global_shape, placement->offset};
    api_.device_queue.attr("submit")(ReadingHandle{reading, source->values->dtype, count},
                                     request.dense.tensor, narrowings, shard,
                                     recorder_.wants_bytes(request.call));
    source->reading = reading;
  }
  if (is_caching_) cache_.add(request.dense.tensor, request.dense.version, source);
  return source;
}

Value TensorReader::commit(const Request& request, TensorSource& source) {
  if (request.parameter != nullptr) source.info.parameter = *request.parameter;
  Value value = recorder_.tensor(request.call, request.slot, request.role, source);
  if (recorder_.queue().waiting() > 0) api_.device_queue.attr("drain_if_due")();
  return value;
}

Value TensorReader::record(const Call& call, std::string_view slot, Role role, const Seen& seen) {
  const Request request{call, slot, role, seen, name_of(seen.tensor)};
  const nb::handle type = seen.tensor.type();
  if (!type.is(api_.tensor_type) && !type.is(api_.parameter_type)) return record_unusual(request);

  SourcePtr source =
      cache_.knows(seen.tensor) ? find_cached(request, api_.pointer_of(seen.tensor)) : nullptr;
  if (!source && !api_.host_is_device && is_plain(seen.tensor)) {
    source = locate(request, api_.pointer_of(seen.tensor));
  }
  if (!source) return record_unusual(request);
  source->info.requires_grad = seen.requires_grad;
  return commit(request, *source);
}

Value TensorReader::record_unusual(Request request) {
  const nb::handle tensor = request.dense.tensor;
  const nb::object unwrapped = api_.unwrap(tensor);
  const nb::object values = unwrapped.attr("values");
  const std::string device = to_text(unwrapped.attr("device"));
  SourcePtr located;
  if (!values.is_none()) {
    const Seen dense = Seen::of(values);
    Request inner{request.call, request.slot, request.role, dense, request.parameter};
    if (const nb::object shard = unwrapped.attr("shard"); !shard.is_none()) {
      inner.placement = {to_shape(shard[0]), to_shape(shard[1])};
    }
    if (unwrapped.attr("is_remote").is(Py_True)) inner.device = device;
    const nb::object pointer = api_.pointer_of(values);
    if (cache_.knows(values)) located = find_cached(inner, pointer);
    if (!located) located = locate(inner, pointer);
  }

  TensorSource source;
  TensorInfo& info = source.info;
  if (located) {
    source = *located;
  } else {
    info.shape = to_shape(unwrapped.attr("shape"));
    info.unread = to_text(unwrapped.attr("unread"));
    if (info.unread.empty())
      info.unread = dtype_of(values).dtype ? "no storage" : "unsupported dtype";
  }
  // The values may be a temporary copy, whose place says nothing of where the tensor came from.
  if (const nb::object address = unwrapped.attr("address"); located && !address.is_none()) {
    source.place =
        TensorPlace::of(nb::cast<uintptr_t>(address), source.values->dtype, info.shape, {});
  }
  info.type = to_text(unwrapped.attr("type"));
  info.dtype = dtype_of(tensor).name;
  info.device = device;
  info.requires_grad = request.dense.requires_grad;
  info.distribution = to_json(unwrapped.attr("distribution"));
  Json::Object form = to_json(unwrapped.attr("form")).members();
  form.insert(form.end(), info.form.members().begin(), info.form.members().end());
  info.form = std::move(form);
  Value value = commit(request, source);
  if (located) located->reading = source.reading;
  return value;
}

Value TensorReader::record_array(const Call& call, std::string_view slot, Role role,
                                 nb::handle tensor) {
  const Seen seen = Seen::of(tensor);
  const Request request{call, slot, role, seen, nullptr};
  std::vector<Cut> cuts;
  const SourcePtr source = lay_out(request, api_.pointer_of(tensor), cuts);
  if (!source) return {};
  source->info.type = "numpy.ndarray";
  source->info.dtype.erase(0, source->info.dtype.find('.') + 1);
  return commit(request, *source);
}

}  // namespace tensorprobe::bindings
