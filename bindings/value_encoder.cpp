#include "value_encoder.h"

#include <fmt/core.h>

#include <algorithm>

#include "python_json.h"
#include "python_text.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr size_t kDeepestNesting = 32;
// A longer list is data on its way into a tensor, and the tensor is recorded.
constexpr Py_ssize_t kLongestPlainList = 4096;

Value typed(std::string_view type, Json value) {
  return {Json(Json::Object{{"type", type}, {"value", std::move(value)}})};
}

// The members of a UserDict or a dataclass, or None. They are read from the instance's dict, so
// that no property runs.
nb::object members_of(nb::handle object) {
  if (nb::isinstance(object, nb::module_::import_("collections").attr("UserDict"))) {
    const nb::object data = object.attr("__dict__").attr("get")("data");
    return PyDict_Check(data.ptr()) ? data : nb::none();
  }
  if (!nb::hasattr(object.type(), "__dataclass_fields__")) return nb::none();
  const nb::object stored = nb::getattr(object, "__dict__", nb::none());
  nb::dict fields;
  for (const nb::handle name : object.type().attr("__dataclass_fields__")) {
    if (stored.is_none()) {
      fields[name] = nb::getattr(object, name, nb::none());
    } else {
      fields[name] = stored.attr("get")(name);
    }
  }
  return fields;
}

}  // namespace

bool holds(nb::handle sequence, nb::handle object) {
  return std::any_of(sequence.begin(), sequence.end(),
                     [&](nb::handle item) { return item.is(object); });
}

Value ValueEncoder::encode(nb::handle object, const std::string& slot) {
  PyObject* raw = object.ptr();
  if (reader_.is_tensor(object)) return encode_tensor(object, slot);
  if (object.is_none()) return {};
  if (PyBool_Check(raw) || PyLong_CheckExact(raw) || PyFloat_CheckExact(raw) ||
      PyUnicode_CheckExact(raw)) {
    return typed(Py_TYPE(raw)->tp_name, to_json(object));
  }
  if (!PyTuple_CheckExact(raw) && !PyList_CheckExact(raw) && !PyDict_CheckExact(raw)) {
    const nb::object described = describe_(object);
    if (reader_.is_tensor(described)) {
      nb::object owner;
      TensorSource source = reader_.read(described, owner);
      source.info.type = "numpy.ndarray";
      source.info.dtype.erase(0, source.info.dtype.find('.') + 1);
      source.info.requires_grad.reset();
      return recorder_.wants(call_) ? recorder_.tensor(call_, slot, role_, std::move(source))
                                    : Value{};
    }
    if (!described.is_none()) return {to_json(described)};
  }
  if (open_containers_.size() == kDeepestNesting || std::ranges::count(open_containers_, raw) > 0) {
    return opaque(object, slot);
  }
  open_containers_.push_back(raw);
  Value value = encode_container(object, slot);
  open_containers_.pop_back();
  return value;
}

Value ValueEncoder::encode_container(nb::handle object, const std::string& slot) {
  PyObject* raw = object.ptr();
  if (PyTuple_Check(raw) || PyList_Check(raw)) {
    if (Py_SIZE(raw) > kLongestPlainList && !reader_.is_tensor(PySequence_Fast_GET_ITEM(raw, 0))) {
      return opaque(object, slot);
    }
    if (PyTuple_Check(raw)) call_.record.tuples.emplace_back(slot);
    return {encode_items(object, slot + ".")};
  }
  if (PyDict_Check(raw)) return {encode_members(object, slot + ".")};
  const nb::object fields = members_of(object);
  return fields.is_none() ? opaque(object, slot) : Value{encode_members(fields, slot + ".")};
}

Value::List ValueEncoder::encode_items(nb::handle sequence, const std::string& prefix) {
  Value::List list;
  for (Py_ssize_t index = 0; index < Py_SIZE(sequence.ptr()); ++index) {
    const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), index));
    list.push_back(encode(item, prefix + std::to_string(index)));
  }
  return list;
}

Value::Dict ValueEncoder::encode_members(nb::handle dict, const std::string& prefix) {
  Value::Dict members;
  for (const nb::handle item : checked(PyDict_Items(dict.ptr()))) {
    const nb::handle key = PyTuple_GET_ITEM(item.ptr(), 0);
    // The text of any other key may hold an address, which would differ from run to run.
    const bool is_readable = PyUnicode_Check(key.ptr()) || PyLong_Check(key.ptr());
    std::string name = is_readable ? to_text(key) : fmt::format("key{}", members.size());
    Value value = encode(PyTuple_GET_ITEM(item.ptr(), 1), prefix + name);
    members.push_back({std::move(name), std::move(value)});
  }
  return members;
}

Value ValueEncoder::encode_tensor(nb::handle tensor, const std::string& slot) {
  tensors_.append(tensor);
  if (!recorder_.wants(call_)) return {};
  const Role role = written_.is_valid() && holds(written_, tensor) ? Role::kWritten : role_;
  nb::object owner;
  return recorder_.tensor(call_, slot, role, reader_.read(tensor, owner));
}

Value ValueEncoder::opaque(nb::handle object, const std::string& slot) {
  call_.record.opaque.emplace_back(fmt::format("{}: {}", slot, Py_TYPE(object.ptr())->tp_name));
  return {};
}

}  // namespace tensorprobe::bindings
