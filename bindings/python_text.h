#pragma once

// Python's strings may hold lone surrogates, as paths that are not UTF-8 do. These never fail on
// them.

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace tensorprobe::bindings {

inline nanobind::object checked(PyObject* result) {
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

// str(object), in UTF-8.
inline std::string to_text(nanobind::handle object) {
  if (PyUnicode_CheckExact(object.ptr()) && PyUnicode_IS_COMPACT_ASCII(object.ptr())) {
    return {static_cast<const char*>(PyUnicode_DATA(object.ptr())),
            static_cast<size_t>(PyUnicode_GET_LENGTH(object.ptr()))};
  }
  const nanobind::object bytes =
      checked(PyUnicode_AsEncodedString(nanobind::str(object).ptr(), "utf-8", "backslashreplace"));
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

inline nanobind::object to_python(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

}  // namespace tensorprobe::bindings
