// The session behind tensorprobe.native. _core.pyi describes each member.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "areas.h"
#include "python_text.h"
#include "python_view.h"
#include "tensorprobe/native/session.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

using by_hand::Session;

// The array's type, its values, and for a part its global shape and offset.
using RawArray = std::tuple<std::string, RawView, std::optional<std::pair<Shape, Shape>>>;

struct PlaceHandle {
  Session::PlacePtr place;
};

by_hand::Shown shown(const RawArray& raw) {
  const auto& [type, values, part] = raw;
  const View view = to_view(values);
  return {type,         view.dtype,
          view.data,    view.shape,
          view.strides, part ? std::optional(Placement{part->first, part->second}) : std::nullopt};
}

SourceLine line_of(const nb::tuple& source) {
  return {to_text(source[0]), nb::cast<int64_t>(source[1]), to_text(source[2])};
}

Session::PlacePtr place_of(const PlaceHandle* handle) {
  return handle != nullptr ? handle->place : nullptr;
}

std::shared_ptr<Session> make_session(const nb::bytes& dump_path, const nb::bytes& config_path,
                                      const std::string& task, std::optional<int64_t> rank,
                                      std::optional<int64_t> world_size) {
  std::optional<by_hand::Launch> launch = by_hand::plan_launch(
      {"python", dump_path.c_str(), config_path.c_str(), task, rank, world_size});
  return launch ? Session::make(std::move(*launch)) : nullptr;
}

}  // namespace

void bind_native(nb::module_& module) {
  const nb::arg any;
  const auto or_none = nb::arg().none();
  nb::enum_<by_hand::Side>(module, "Side")
      .value("INPUT", by_hand::Side::kInput)
      .value("OUTPUT", by_hand::Side::kOutput)
      .value("PARAMETER", by_hand::Side::kParameter);
  const nb::class_<PlaceHandle> place_type(module, "NativePlace");
  module.def("native_session", make_session, any, any, any, or_none, or_none);
  nb::class_<Session>(module, "NativeSession")
      .def(
          "open",
          [](Session& self, const PlaceHandle* parent, nb::handle name, const nb::tuple& source) {
            return PlaceHandle{self.open(place_of(parent), to_text(name), line_of(source))};
          },
          or_none, any, any)
      .def("add",
           [](Session& self, const PlaceHandle& handle, by_hand::Side side, nb::handle name,
              const RawArray& array) {
             if (handle.place) self.add(*handle.place, side, to_text(name), shown(array));
           })
      .def("close",
           [](Session& self, const PlaceHandle& handle) {
             if (handle.place) self.close(*handle.place);
           })
      .def(
          "save",
          [](Session& self, const PlaceHandle* parent, nb::handle name,
             const std::vector<RawArray>& arrays, const nb::tuple& source) {
            std::vector<by_hand::Shown> tensors(arrays.size());
            std::ranges::transform(arrays, tensors.begin(), shown);
            self.save(place_of(parent), to_text(name), tensors, line_of(source));
          },
          or_none, any, any, any)
      .def("add_gap", [](Session& self, nb::handle cause) { self.add_gap(to_text(cause)); })
      .def(
          "go_to_step", [](Session& self, std::optional<int64_t> step) { self.go_to_step(step); },
          or_none)
      .def("end", [](Session& self, bool finished) { self.end(finished); })
      .def(
          "is_recording",
          [](Session& self, const PlaceHandle* handle) {
            return self.is_recording(place_of(handle).get());
          },
          or_none);
}

}  // namespace tensorprobe::bindings
