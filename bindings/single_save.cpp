#include "tensorprobe/capture/single_save.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "areas.h"
#include "python_json.h"
#include "python_view.h"
#include "tensorprobe/inspect/saved_comparison.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {

void bind_single_save(nb::module_& module) {
  using Container = SingleSaver::Container;
  nb::enum_<Container>(module, "Container")
      .value("NONE", Container::kNone)
      .value("LIST", Container::kList)
      .value("DICT", Container::kDict);
  nb::class_<SingleSaver>(module, "SingleSaver")
      .def(nb::init<Path>())
      .def("next_micro_step", &SingleSaver::next_micro_step)
      .def("next_step", &SingleSaver::next_step)
      .def("save_config",
           [](SingleSaver& self, nb::handle config) { self.save_config(to_json(config)); })
      .def(
          "save",
          [](SingleSaver& self, const std::string& tag, int64_t rank,
             std::optional<int64_t> micro_step, Container container,
             const std::vector<std::pair<std::string, RawView>>& raw) {
            SingleSaver::Tensors tensors;
            for (const auto& [key, view] : raw) tensors.emplace_back(key, to_view(view));
            self.save(tag, rank, micro_step, container, tensors);
          },
          "tag"_a, "rank"_a, "micro_step"_a.none(), "container"_a, "tensors"_a);
  module.def(
      "compare_saved", [](const Path& first, const Path& second, const Path& output, int threads) {
        const std::vector<std::string> problems = compare_saved(first, second, output, threads);
        return from_json(Json::Array(problems.begin(), problems.end()));
      });
}

}  // namespace tensorprobe::bindings
