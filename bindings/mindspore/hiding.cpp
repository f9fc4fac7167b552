#include "hiding.h"

#include "../areas.h"
#include "../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

struct Hidden {};

struct Concealed {
  nb::object function;

  nb::object operator()(const nb::args& args, const nb::kwargs& kwargs) const {
    ++hiding_depth();
    PyObject* result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
    --hiding_depth();
    return checked(result);
  }
};

}  // namespace

void bind_hiding(nb::module_& module) {
  nb::class_<Hidden>(module, "Hidden")
      .def(nb::init<>())
      .def("__enter__", [](Hidden& /*self*/) { ++hiding_depth(); })
      .def("__exit__", [](Hidden& /*self*/, const nb::args& /*error*/) { --hiding_depth(); });
  nb::class_<Concealed>(module, "Concealed")
      .def(nb::init<nb::object>())
      .def_ro("function", &Concealed::function)
      .def("__call__", &Concealed::operator());
  module.def("is_hidden", [] { return hiding_depth() > 0; });
}

}  // namespace tensorprobe::bindings
