#include <nanobind/stl/filesystem.h>

#include "areas.h"
#include "python_json.h"
#include "python_text.h"
#include "python_view.h"
#include "tensorprobe/setup/random_log.h"
#include "tensorprobe/setup/snapshot_taker.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

using setup::Item;
using setup::SnapshotTaker;

Item item_of(std::string_view key) {
  const auto* found = std::ranges::find(setup::kItems, key, &setup::ItemNames::key);
  if (found == setup::kItems.end()) fail("a snapshot has no item {}", key);
  return found->item;
}

// Of a traceback.FrameSummary.
SourceLine source_of(nb::handle frame) {
  return {to_text(frame.attr("filename")), nb::cast<int64_t>(frame.attr("lineno")),
          to_text(frame.attr("name")), to_text(frame.attr("line"))};
}

void set_random_calls(SnapshotTaker& self, const nb::list& sites) {
  std::vector<setup::RandomCalls> calls;
  for (const nb::handle site : sites) {
    calls.push_back({to_text(site[0]), to_text(site[1]), source_of(site[2]),
                     nb::cast<int64_t>(site[3]), nb::cast<bool>(site[4])});
  }
  self.set_random_calls(std::move(calls));
}

}  // namespace

void bind_setup(nb::module_& module) {
  using Key = const std::string&;
  nb::class_<SnapshotTaker>(module, "SnapshotTaker")
      .def(nb::init<Path, int64_t>())
      .def("take_environment", &SnapshotTaker::take_environment)
      .def("add_file", [](SnapshotTaker& self, const Path& path) { self.add_file(path, false); })
      .def("set_settings", [](SnapshotTaker& self, Key item,
                              nb::handle tree) { self.set_settings(item_of(item), to_json(tree)); })
      .def("set_random_calls", set_random_calls)
      .def("begin_step", [](SnapshotTaker& self, Key item) { self.begin_step(item_of(item)); })
      .def("add_tensor",
           [](SnapshotTaker& self, Key item, nb::handle name, const RawView& view) {
             self.add_tensor(item_of(item), to_text(name), to_view(view));
           })
      .def("add_unread",
           [](SnapshotTaker& self, Key item, nb::handle name, nb::handle reason) {
             self.add_unread(item_of(item), to_text(name), to_text(reason));
           })
      .def("add_text",
           [](SnapshotTaker& self, Key item, nb::handle name, nb::handle text) {
             self.add_text(item_of(item), to_text(name), to_text(text));
           })
      .def("add_problem",
           [](SnapshotTaker& self, nb::handle problem) { self.add_problem(to_text(problem)); })
      .def("save", &SnapshotTaker::save, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<setup::RandomLog>(module, "RandomLog")
      .def(nb::init<Path, std::string>())
      .def("add", [](setup::RandomLog& self, const std::string& function, nb::handle frames) {
        std::vector<SourceLine> stack;
        for (const nb::handle frame : frames) stack.push_back(source_of(frame));
        self.add(function, stack);
      });
}

}  // namespace tensorprobe::bindings
