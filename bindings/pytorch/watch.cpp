#include "watch.h"

#include <fmt/core.h>

#include "../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

nb::object Watch::hide() const {
  static const Name enter("__enter__");
  nb::object guard = call(api.torch_function_disabled);
  enter.call(guard);
  return guard;
}

void Watch::unhide(nb::handle guard) {
  static const Name exit("__exit__");
  exit.call(guard, nb::none(), nb::none(), nb::none());
}

void Watch::note_failure() {
  try {
    throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;  // An interrupt is the job's.
    const std::string text = to_text(error.value());
    note_gap(fmt::format("{}: {}", to_text(error.type().attr("__name__")),
                         text.substr(0, text.find('\n'))),
             std::string(error.what()) + "\n");
  } catch (const std::exception& error) {
    note_gap(error.what(), "");
  }
}

bool Watch::is_traced() const { return PyObject_IsTrue(call(api.frame_callback).ptr()) == 1; }

bool Watch::is_tracing() const {
  static const Name is_compiling("_is_compiling_flag");
  return is_traced() || call(api.is_jit_tracing).is(Py_True) ||
         is_compiling.is_true_of(api.compiler);
}

int64_t Watch::backward_pass() const { return to_integer(call(api.backward_pass_id)); }

}  // namespace tensorprobe::bindings
