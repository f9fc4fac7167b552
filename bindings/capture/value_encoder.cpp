#include "value_encoder.h"

#include <fmt/core.h>

#include <algorithm>

#include "../python_json.h"
#include "../python_text.h"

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

bool holds(std::span<const nb::object> objects, nb::handle object) {
  return std::ranges::any_of(objects, [&](nb::handle item) { return item.is(object); });
}

Value ValueEncoder::encode(nb::handle object, const std::string& slot) {
  PyObject* raw = object.ptr();
  if (session_.api.is_tensor(object)) return encode_tensor(object, slot);
  if (object.is_none()) return {};
  if (PyBool_Check(raw) || PyLong_CheckExact(raw) || PyFloat_CheckExact(raw) ||
      PyUnicode_CheckExact(raw)) {
    return wants_values_ ? typed(Py_TYPE(raw)->tp_name, to_json(object)) : Value{};
  }
  if (!PyTuple_CheckExact(raw) && !PyList_CheckExact(raw) && !PyDict_CheckExact(raw)) {
    const nb::object described = session_.api.describe(object);
    if (session_.api.is_tensor(described)) {
      return wants_values_ ? session_.reader.record_array(call_, slot, role_, described) : Value{};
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
    if (Py_SIZE(raw) > kLongestPlainList &&
        !session_.api.is_tensor(PySequence_Fast_GET_ITEM(raw, 0))) {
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
  list.reserve(static_cast<size_t>(Py_SIZE(sequence.ptr())));
  for (Py_ssize_t index = 0; index < Py_SIZE(sequence.ptr()); ++index) {
    const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), index));
    list.push_back(encode(item, prefix + std::to_string(index)));
  }
  return list;
}

Value::Dict ValueEncoder::encode_members(nb::handle dict, const std::string& prefix) {
  Value::Dict members;
  if (PyDict_GET_SIZE(dict.ptr()) == 0) return members;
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
  const Seen& seen = tensors_.emplace_back(session_.api.see(tensor));
  if (!wants_values_) return {};
  return session_.reader.record(call_, slot, holds(written_, tensor) ? Role::kWritten : role_,
                                seen);
}

Value ValueEncoder::opaque(nb::handle object, const std::string& slot) {
  call_.record.opaque.emplace_back(fmt::format("{}: {}", slot, Py_TYPE(object.ptr())->tp_name));
  return {};
}

std::vector<Seen> add_inputs(Session& session, Call& call, nb::handle args, nb::handle kwargs) {
  ValueEncoder encoder(session, call, Role::kInput);
  call.record.args = encoder.encode_items(args, "input.");
  if (!kwargs.is_none()) call.record.kwargs = encoder.encode_members(kwargs, "kwargs.");
  return std::move(encoder.tensors());
}

void add_keywords(Session& session, Call& call, nb::handle dict) {
  if (!session.recorder.wants_values(call, Role::kInput)) return;
  for (auto& member : ValueEncoder(session, call, Role::kInput).encode_members(dict, "kwargs.")) {
    call.record.kwargs.push_back(std::move(member));
  }
}

std::vector<Seen> add_outputs(Session& session, Call& call, nb::handle results,
                              std::span<const nb::object> written) {
  Record& record = call.record;
  ValueEncoder encoder(session, call, Role::kResult, written);
  record.outputs = encoder.encode_items(results, "output.");
  for (const nb::object& tensor : written) {
    const auto is_same = [&](const Seen& seen) { return seen.tensor.is(tensor); };
    if (std::ranges::any_of(encoder.tensors(), is_same)) continue;
    record.outputs.push_back(
        encoder.encode(tensor, "output." + std::to_string(record.outputs.size())));
    ++record.written;
  }
  return std::move(encoder.tensors());
}

void set_saved(Session& session, Call& call, nb::handle value,
               std::span<const std::pair<size_t, std::string>> place) {
  std::string slot;
  for (const auto& level : place) slot += "." + level.second;
  Value encoded = ValueEncoder(session, call, Role::kResult).encode(value, slot);
  call.record.outputs.resize(1);
  Value* part = &call.record.outputs.front();
  for (const auto& level : place) {
    auto* list = std::get_if<Value::List>(&part->content);
    part = list != nullptr ? &list->at(level.first)
                           : &std::get<Value::Dict>(part->content).at(level.first).value;
  }
  *part = std::move(encoded);
}

}  // namespace tensorprobe::bindings
