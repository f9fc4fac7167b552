#include "watch.h"

#include <fmt/core.h>

namespace nb = nanobind;

namespace tensorprobe::bindings {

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

}  // namespace tensorprobe::bindings
