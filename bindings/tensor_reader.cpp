#include "tensor_reader.h"

#include "python_text.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

struct Attributes {
  PyObject* data_ptr = PyUnicode_InternFromString("data_ptr");
  PyObject* dtype = PyUnicode_InternFromString("dtype");
  PyObject* is_conj = PyUnicode_InternFromString("is_conj");
  PyObject* is_cpu = PyUnicode_InternFromString("is_cpu");
  PyObject* is_neg = PyUnicode_InternFromString("is_neg");
  PyObject* is_nested = PyUnicode_InternFromString("is_nested");
  PyObject* layout = PyUnicode_InternFromString("layout");
  PyObject* requires_grad = PyUnicode_InternFromString("requires_grad");
  PyObject* shape = PyUnicode_InternFromString("shape");
  PyObject* storage_offset = PyUnicode_InternFromString("storage_offset");
  PyObject* stride = PyUnicode_InternFromString("stride");
};

const Attributes& attributes() {
  static const Attributes interned;
  return interned;
}

nb::object get(nb::handle object, PyObject* name) {
  return checked(PyObject_GetAttr(object.ptr(), name));
}

nb::object call(nb::handle object, PyObject* name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name));
}

Shape to_shape(nb::handle sequence) {
  Shape shape;
  shape.reserve(nb::len(sequence));
  for (const nb::handle extent : sequence) shape.push_back(nb::cast<int64_t>(extent));
  return shape;
}

}  // namespace

TensorReader::TensorReader(nb::handle framework)
    : tensor_type_(framework.attr("tensor_type")),
      plain_types_(framework.attr("plain_types")),
      strided_(framework.attr("strided")),
      unwrap_(framework.attr("unwrap")) {}

bool TensorReader::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()));
}

void TensorReader::name(nb::handle tensor, const std::string& name) {
  names_.try_emplace(tensor.ptr(), nb::borrow(tensor), name);
}

const TensorReader::KnownDType& TensorReader::dtype_of(nb::handle tensor) {
  const nb::object dtype = get(tensor, attributes().dtype);
  if (const auto known = dtypes_.find(dtype.ptr()); known != dtypes_.end()) return known->second;
  const std::string name = to_text(dtype);
  return dtypes_.try_emplace(dtype.ptr(), KnownDType{dtype, name, parse_dtype(name)}).first->second;
}

bool TensorReader::is_plain(nb::handle tensor) const {
  const Attributes& names = attributes();
  bool has_plain_type = false;
  for (const nb::handle type : plain_types_) has_plain_type |= tensor.type().is(type);
  return has_plain_type && get(tensor, names.is_cpu).is(Py_True) &&
         get(tensor, names.layout).is(strided_) && get(tensor, names.is_nested).is(Py_False) &&
         call(tensor, names.is_conj).is(Py_False) && call(tensor, names.is_neg).is(Py_False);
}

// Leaves `source.values` empty, and says why, unless the tensor has memory of a known dtype.
void TensorReader::find_values(nb::handle tensor, TensorSource& source) {
  const Attributes& names = attributes();
  const std::optional<DType> dtype = dtype_of(tensor).dtype;
  if (!dtype) {
    source.info.unread = "unsupported dtype";
    return;
  }
  source.info.unread = "no storage";
  const nb::object pointer = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), names.data_ptr));
  if (!pointer.is_valid()) return PyErr_Clear();
  const auto address = nb::cast<uintptr_t>(pointer);
  Shape shape = to_shape(get(tensor, names.shape));
  // A view of freed storage, such as a resharded parameter, has its offset for an address.
  const auto offset = nb::cast<uintptr_t>(call(tensor, names.storage_offset)) * traits(*dtype).size;
  if (address <= offset && element_count(shape) > 0) return;

  source.info.unread.clear();
  source.address = address;
  source.values = {static_cast<const std::byte*>(PyLong_AsVoidPtr(pointer.ptr())), *dtype,
                   std::move(shape), to_shape(call(tensor, names.stride))};
}

TensorSource TensorReader::read(nb::handle tensor, nb::object& owner) {
  TensorSource source;
  TensorInfo& info = source.info;
  info.dtype = dtype_of(tensor).name;
  info.requires_grad = get(tensor, attributes().requires_grad).is(Py_True);
  if (const auto named = names_.find(tensor.ptr()); named != names_.end()) {
    info.parameter = named->second.second;
  }
  if (is_plain(tensor)) find_values(tensor, source);
  if (source.values) {
    info.type = "torch.Tensor";
    info.device = "cpu";
    info.shape = source.values->shape;
    info.strides = source.values->strides;
    return source;
  }

  const nb::object unwrapped = unwrap_(tensor);
  owner = unwrapped.attr("values");
  info.unread = to_text(unwrapped.attr("unread"));
  if (!owner.is_none()) find_values(owner, source);
  info.type = to_text(unwrapped.attr("type"));
  info.device = to_text(unwrapped.attr("device"));
  info.shape = to_shape(unwrapped.attr("shape"));
  info.strides = to_shape(unwrapped.attr("strides"));
  source.address = nb::cast<uintptr_t>(unwrapped.attr("address"));
  if (const nb::object shard = unwrapped.attr("shard"); !shard.is_none()) {
    info.placement = {to_shape(shard[0]), to_shape(shard[1])};
  }
  return source;
}

}  // namespace tensorprobe::bindings
