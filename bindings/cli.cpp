#include "tensorprobe/cli/cli.h"

#include <nanobind/stl/filesystem.h>

#include "areas.h"
#include "python_text.h"
#include "tensorprobe/base/allocator.h"
#include "tensorprobe/base/error.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

template <typename... Arguments>
std::string call_for_text(const nb::callable& function, Arguments... arguments) {
  try {
    return to_text(function(arguments...));
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_ValueError) || error.matches(PyExc_OSError))
      throw Error(to_text(error.value()));
    throw;
  }
}

}  // namespace

void bind_cli(nb::module_& module) {
  module.def("tune_allocator", &tune_allocator);
  // The arguments are bytes, since a path need not be UTF-8.
  module.def("run_cli",
             [](const nb::list& arguments, const nb::callable& record_demo,
                const Path& startup_folder, const nb::callable& set_alias, bool is_msprobe) {
               std::vector<std::string> words;
               for (const nb::handle argument : arguments)
                 words.emplace_back(nb::cast<nb::bytes>(argument).c_str());
               return run_cli(words, {[&](const Path& dump, bool is_target) {
                                        return call_for_text(record_demo, dump, is_target);
                                      },
                                      startup_folder,
                                      [&](bool is_on, bool is_forced) {
                                        return call_for_text(set_alias, is_on, is_forced);
                                      },
                                      is_msprobe});
             });
}

}  // namespace tensorprobe::bindings
