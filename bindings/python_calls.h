#pragma once

// Attributes and methods by interned name. This is the path that every recorded call takes.

#include <nanobind/nanobind.h>
// After Python.h.
#include <frameobject.h>

#include "python_text.h"

namespace tensorprobe::bindings {

// Make each one a static: it is interned once, and never freed.
class Name {
 public:
  explicit Name(const char* text) : object_(PyUnicode_InternFromString(text)) {}

  nanobind::object of(nanobind::handle owner) const {
    return checked(PyObject_GetAttr(owner.ptr(), object_));
  }
  bool is_true_of(nanobind::handle owner) const { return of(owner).is(Py_True); }

  template <typename... Handles>
  nanobind::object call(nanobind::handle owner, const Handles&... arguments) const {
    PyObject* const stack[] = {owner.ptr(), nanobind::handle(arguments).ptr()...};
    return checked(PyObject_VectorcallMethod(object_, stack, 1 + sizeof...(arguments), nullptr));
  }

  // A null object, and no error, where Python would raise.
  nanobind::object try_of(nanobind::handle owner) const {
    PyObject* result = PyObject_GetAttr(owner.ptr(), object_);
    if (result == nullptr) PyErr_Clear();
    return nanobind::steal(result);
  }

 private:
  PyObject* object_;
};

inline nanobind::object call(nanobind::handle function) {
  return checked(PyObject_CallNoArgs(function.ptr()));
}

// `args` is a tuple, and `kwargs` a dict or None.
inline nanobind::object call(nanobind::handle function, nanobind::handle args,
                             nanobind::handle kwargs) {
  return checked(
      PyObject_Call(function.ptr(), args.ptr(), kwargs.is_none() ? nullptr : kwargs.ptr()));
}

inline int64_t to_integer(nanobind::handle number) { return nanobind::cast<int64_t>(number); }

// Calls visit(frame) on the running Python frames, innermost first, while it returns true.
template <typename Visit>
void for_each_frame(Visit visit) {
  nanobind::object held = nanobind::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held.is_valid()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    if (!visit(frame)) return;
    held = nanobind::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
}

inline nanobind::object code_of(PyFrameObject* frame) {
  return nanobind::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
}

// In bytes.
inline int instruction_offset(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return 2 * frame->f_lasti;
#endif
}

}  // namespace tensorprobe::bindings
