#include "tensorprobe/cli/cli.h"

#include <nanobind/stl/filesystem.h>

#include "areas.h"
#include "python_json.h"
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

// They are bytes, since a path need not be UTF-8.
std::vector<std::string> words_of(const nb::list& list) {
  std::vector<std::string> words;
  for (const nb::handle word : list) words.emplace_back(nb::cast<nb::bytes>(word).c_str());
  return words;
}

}  // namespace

void bind_cli(nb::module_& module) {
  module.def("tune_allocator", &tune_allocator);
  module.def("run_cli", [](const nb::list& arguments, const nb::callable& record_demo,
                           const Path& startup_folder, const nb::callable& set_alias,
                           const nb::list& worker_command, bool is_msprobe,
                           const nb::callable& installed_packages) {
    return run_cli(
        words_of(arguments),
        {[&](const Path& dump, bool is_target) {
           return call_for_text(record_demo, dump, is_target);
         },
         startup_folder,
         [&](bool is_on, bool is_forced) { return call_for_text(set_alias, is_on, is_forced); },
         words_of(worker_command), is_msprobe, [&] { return to_json(installed_packages()); }});
  });
}

}  // namespace tensorprobe::bindings
