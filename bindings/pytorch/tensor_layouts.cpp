#include "tensor_layouts.h"

#include <algorithm>

#include "../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// A view of freed storage, such as a resharded parameter, has its offset for an address.
bool has_memory(nb::handle tensor, const std::byte* data, DType dtype, const Shape& shape) {
  static const Name storage_offset("storage_offset");
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 44;
  const auto address = reinterpret_cast<uintptr_t>(data);
  return address > kBeyondAnyOffset || element_count(shape) == 0 ||
         address > nb::cast<uintptr_t>(storage_offset.call(tensor)) * traits(dtype).size;
}

}  // namespace

Shape to_shape(nb::handle tuple) {
  Shape shape(static_cast<size_t>(PyTuple_Size(tuple.ptr())));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = to_integer(PyTuple_GET_ITEM(tuple.ptr(), axis));
  }
  return shape;
}

bool TensorLayouts::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(api_.tensor_type.ptr()));
}

const TensorLayouts::KnownDType& TensorLayouts::dtype_of(nb::handle tensor) {
  static const Name attribute("dtype");
  const nb::object dtype = attribute.of(tensor);
  if (const auto known = dtypes_.find(dtype.ptr()); known != dtypes_.end()) return known->second;
  const std::string name = to_text(dtype);
  return dtypes_.try_emplace(dtype.ptr(), KnownDType{dtype, name, parse_dtype(name)}).first->second;
}

std::optional<TensorLayouts::Layout> TensorLayouts::plain_layout(nb::handle tensor,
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

std::optional<TensorLayouts::Layout> TensorLayouts::any_layout(nb::handle tensor,
                                                               TensorInfo& info) {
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

}  // namespace tensorprobe::bindings
