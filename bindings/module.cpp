#include "areas.h"
#include "python_text.h"
#include "tensorprobe/base/error.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  // Autograd graphs, and the calls that their hooks hold, may well outlive the interpreter.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const tensorprobe::Error& error) {
      PyErr_SetObject(PyExc_ValueError, tensorprobe::bindings::to_python(error.what()).ptr());
    }
  });
  tensorprobe::bindings::bind_capture(module);
  tensorprobe::bindings::bind_checks(module);
  tensorprobe::bindings::bind_cli(module);
  tensorprobe::bindings::bind_dumper(module);
  tensorprobe::bindings::bind_hiding(module);
  tensorprobe::bindings::bind_kernels(module);
  tensorprobe::bindings::bind_native(module);
  tensorprobe::bindings::bind_records(module);
  tensorprobe::bindings::bind_setup(module);
  tensorprobe::bindings::bind_single_save(module);
}
