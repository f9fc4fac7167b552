#include "tensorprobe/cli/cli.h"

#include <nanobind/stl/filesystem.h>

#include "areas.h"
#include "python_text.h"
#include "tensorprobe/base/error.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

void bind_cli(nb::module_& module) {
  // The arguments are bytes, since a path need not be UTF-8.
  module.def("run_cli", [](const nb::list& arguments, const nb::callable& record_demo,
                           const Path& startup_folder) {
    std::vector<std::string> words;
    for (const nb::handle argument : arguments)
      words.emplace_back(nb::cast<nb::bytes>(argument).c_str());
    const auto record = [&](const Path& dump, bool is_target) {
      try {
        return to_text(record_demo(dump, is_target));
      } catch (const nb::python_error& error) {
        if (error.matches(PyExc_ValueError)) throw Error(to_text(error.value()));
        throw;
      }
    };
    return run_cli(words, {record, startup_folder});
  });
}

}  // namespace tensorprobe::bindings
