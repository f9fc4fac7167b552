#include "python_json.h"

#include "python_text.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

Json to_json(nb::handle object) {
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow == 0) return value;
  }
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    Json::Array array;
    for (const nb::handle item : object) array.push_back(to_json(item));
    return array;
  }
  if (PyDict_Check(raw)) {
    Json::Object members;
    for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
      members.emplace_back(to_text(key), to_json(value));
    }
    return members;
  }
  return to_text(object);
}

nb::object from_json(const Json& value) {
  if (value.string() != nullptr) return to_python(value.text());
  if (value.boolean() != nullptr) return nb::bool_(value.is_true());
  if (value.number() != nullptr)
    return std::visit([](auto number) { return nb::cast(number); }, *value.number());
  if (value.array() != nullptr) {
    nb::list items;
    for (const Json& item : value.items()) items.append(from_json(item));
    return items;
  }
  if (value.object() == nullptr) return nb::none();
  nb::dict members;
  for (const auto& [key, member] : value.members()) {
    PyObject* name = to_python(key).release().ptr();
    PyUnicode_InternInPlace(&name);  // A table has the same keys in each row.
    members[nb::steal(name)] = from_json(member);
  }
  return members;
}

}  // namespace tensorprobe::bindings
