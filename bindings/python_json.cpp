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

}  // namespace tensorprobe::bindings
