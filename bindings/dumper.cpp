// MindSpore's own dumper, at level L2.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "areas.h"
#include "python_json.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/capture/dumper/dumper_output.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

std::optional<Settings> settings_in(const std::optional<Path>& file) {
  return file ? std::optional(read_settings(*file)) : std::nullopt;
}

Settings settings_of(nb::handle arguments) { return {to_json(arguments), "PrecisionDebugger"}; }

}  // namespace

void bind_dumper(nb::module_& module) {
  module.attr("IDLE_ITERATION") = kIdleIteration;
  module.def(
      "asks_for_kernels",
      [](const std::optional<Path>& file, nb::handle arguments) {
        return asks_for_kernels(settings_in(file), settings_of(arguments));
      },
      "config_file"_a.none(), "arguments"_a);
  nb::class_<DumperSettings>(module, "DumperSettings")
      .def(
          "__init__",
          [](DumperSettings* self, const std::optional<Path>& file, nb::handle arguments) {
            new (self)
                DumperSettings(make_dumper_settings(settings_in(file), settings_of(arguments)));
            for (const std::string& warning : self->config.warnings) warn(warning);
          },
          "config_file"_a.none(), "arguments"_a)
      .def_prop_ro("task", &DumperSettings::task)
      .def_prop_ro("dump_path", [](const DumperSettings& self) { return self.config.dump_path; })
      .def("has_step",
           [](const DumperSettings& self, int64_t step) {
             return step < kIdleIteration && self.config.steps.contains(step);
           })
      .def("has_rank", [](const DumperSettings& self, int64_t rank) {
        return self.config.ranks.contains(rank);
      });
  nb::class_<DumperOutput>(module, "DumperOutput")
      .def(
          "__init__",
          [](DumperOutput* self, const DumperSettings& settings, const std::string& device,
             bool has_graph_engine, int64_t rank) {
            new (self) DumperOutput(settings, {device, has_graph_engine}, rank);
          },
          "settings"_a, "device"_a, "has_graph_engine"_a, "rank"_a)
      .def_prop_ro("settings_file", &DumperOutput::settings_file)
      .def("reduce", &DumperOutput::reduce, "step"_a.none())
      .def("discard", &DumperOutput::discard)
      .def("has_kernels", &DumperOutput::has_kernels)
      .def("close", &DumperOutput::close);
}

}  // namespace tensorprobe::bindings
