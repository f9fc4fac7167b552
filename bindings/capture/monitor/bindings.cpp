// The monitor as python/tensorprobe/pytorch/_monitor sees it. _core.pyi describes each member.

#include "bindings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "../../python_calls.h"
#include "../../python_json.h"
#include "../../python_view.h"
#include "../tensor_reader.h"
#include "monitor_watch.h"
#include "python_store.h"
#include "tensorprobe/kernels/counts.h"
#include "tensorprobe/monitor/targets.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

using namespace monitor;
using Class = nb::class_<MonitorWatch>;
using Members = std::vector<Member>;

Kind kind_named(std::string_view name) {
  const std::optional<Kind> kind = parse_kind(name);
  if (!kind) fail("no kind of series is called {}", name);
  return *kind;
}

void bind_values(nb::module_& module) {
  nb::class_<Spread>(module, "Spread")
      .def(nb::init<std::vector<Ranks>, std::vector<Ranks>, std::optional<Shape>>(), "splits"_a,
           "replicas"_a, "whole"_a.none());

  using C = MonitorConfig;
  nb::class_<C>(module, "MonitorConfig")
      .def_ro("output", &C::output)
      .def_ro("activations", &C::activations)
      .def_ro("activation_gradients", &C::activation_gradients)
      .def_ro("weight_gradients", &C::weight_gradients)
      .def_ro("each_micro_step", &C::each_micro_step)
      .def_ro("moments", &C::moments)
      .def_ro("parameters", &C::parameters)
      .def_ro("direction", &C::direction)
      .def_ro("adam_updates", &C::adam_updates)
      .def_ro("communication", &C::communication)
      .def_ro("communication_inputs", &C::communication_inputs)
      .def_ro("communication_log", &C::communication_log)
      .def_ro("communication_lines", &C::communication_lines)
      .def_ro("query_order", &C::query_order)
      .def_ro("stacks", &C::stacks)
      .def_ro("steps_by_itself", &C::steps_by_itself)
      .def_ro("recording_task", &C::recording_task)
      .def_prop_ro("is_probe", [](const C& self) { return self.dialect == Dialect::kProbe; })
      .def_prop_ro("is_second", [](const C& self) { return self.dialect == Dialect::kSecond; })
      .def_prop_ro("ops",
                   [](const C& self) {
                     nb::list names;
                     for (const Figure op : self.ops) names.append(name_of(op));
                     return names;
                   })
      .def("choose_modules",
           [](const C& self, const Members& members) { return choose_modules(self, members); })
      .def("choose_parameters",
           [](const C& self, const Members& members) { return choose_parameters(self, members); })
      .def("choose_for_feature",
           [](const C& self, std::string_view feature, const Members& members) {
             return choose_for_feature(self, kind_named(feature), members);
           })
      .def("lists",
           [](const C& self, std::string_view feature) {
             const auto found = self.features.find(kind_named(feature));
             return found != self.features.end() && !found->second.empty();
           })
      .def("unmet_targets", [](const C& self, const Members& modules, const Members& parameters) {
        return unmet_targets(self, modules, parameters);
      });

  module.def(
      "probe_config",
      [](const std::optional<Path>& file, nb::handle arguments) {
        return probe_config(file ? std::optional(read_settings(*file)) : std::nullopt,
                            {to_json(arguments), "PrecisionDebugger"});
      },
      "config_file"_a.none(), "arguments"_a);
  module.def("monitor_framework", [](const Path& file) -> std::optional<std::string> {
    const Settings settings = read_settings(file);
    second_config(settings, "api");  // Refuses a name that is not known.
    const std::string* name = settings.values["framework"].string();
    return name == nullptr ? std::nullopt : std::optional(*name);
  });
}

void bind_steps(Class& type) {
  type.def("__init__",
           [](MonitorWatch* self, const Path& file, bool is_second, const std::string& format,
              nb::handle bridge) {
             new (self) MonitorWatch({file, is_second ? Dialect::kSecond : Dialect::kFirst, format},
                                     bridge);
           })
      .def("__init__",
           [](MonitorWatch* self, const MonitorConfig& config, nb::handle bridge) {
             new (self) MonitorWatch(ConfigFile(config), bridge);
           })
      .def(
          "begin",
          [](MonitorWatch& self, int64_t rank, int64_t world_size, int64_t stage, int64_t step,
             int threads, const nb::object& store) {
            self.meter.threads = threads;
            self.monitor.begin({rank, world_size, stage}, step,
                               store.is_none() ? nullptr : std::make_unique<PythonStore>(store));
          },
          "rank"_a, "world_size"_a, "stage"_a, "step"_a, "threads"_a, "store"_a.none())
      .def_prop_ro(
          "config", [](MonitorWatch& self) { return self.monitor.config(); }, nb::rv_policy::move)
      .def_prop_ro("edition", [](MonitorWatch& self) { return self.monitor.edition(); })
      .def_prop_ro("step", [](MonitorWatch& self) { return self.monitor.step(); })
      .def_prop_ro("writes", [](MonitorWatch& self) { return self.monitor.writes(); })
      .def_prop_ro("has_samples", [](MonitorWatch& self) { return self.monitor.has_samples(); })
      .def_prop_ro("is_due", [](MonitorWatch& self) { return self.monitor.is_due(); })
      .def("override", [](MonitorWatch& self, const std::string& key,
                          nb::handle value) { self.monitor.override_key(key, to_json(value)); })
      .def("end_step",
           [](MonitorWatch& self, bool is_skipped) {
             if (self.monitor.is_due()) self.forget_step();
             return self.monitor.end_step(is_skipped);
           })
      .def("close",
           [](MonitorWatch& self, bool is_exit) {
             self.forget_step();
             self.forget_modules();
             self.monitor.close(is_exit);
           })
      .def("warn_once",
           [](MonitorWatch& self, nb::handle message) { self.monitor.warn_once(to_text(message)); })
      .def("note_gap",
           [](MonitorWatch& self, nb::handle cause) { self.note_gap(to_text(cause), ""); })
      .def("add_module", &MonitorWatch::add_module, "module"_a, "chunk"_a, "name"_a.none(),
           "feature"_a.none())
      .def("forget_modules", &MonitorWatch::forget_modules)
      .def("on_module", &MonitorWatch::on_module)
      .def("flush_gradients", &MonitorWatch::flush_gradients);
}

nb::dict latest_figures(MonitorWatch& self, std::string_view kind_name, int64_t rank) {
  const Kind kind = kind_named(kind_name);
  nb::dict tagged;
  for (const Point& point : self.monitor.latest_points()) {
    const Series& series = self.monitor.catalog().series[point.series];
    if (series.kind != kind || point.figures.empty()) continue;
    nb::dict figures;
    for (const Figure op : self.monitor.config().ops_of(kind))
      figures[to_python(name_of(op))] = point.figures[op].value_or(NAN);
    const Form& form = self.monitor.catalog().forms[point.form];
    figures["shape"] = form.shape;
    figures["dtype"] = form.dtype;
    tagged[to_python(tag_of(series, point.micro_step, rank))] = figures;
  }
  return tagged;
}

// A hook for after a gradient has been accumulated. It runs on a cold cache, where each line of
// Python costs as much as reading the gradient. `otherwise` takes a parameter with `main_grad`,
// and keeps the monitor alive.
nb::object gradient_hook(MonitorWatch& self, uint32_t series, const nb::object& otherwise) {
  return nb::cpp_function([&self, series, otherwise](nb::handle parameter) {
    static const Name attributes("__dict__");
    static const Name grad("grad");
    if (self.is_traced()) return;
    if (PyDict_GetItemString(attributes.of(parameter).ptr(), "main_grad") != nullptr) {
      otherwise(parameter);
      return;
    }
    self.guarded([&] {
      self.monitor.add(
          {{.series = series},
           self.meter.measure(grad.of(parameter), self.monitor.gauge(Kind::kUnreduced))});
    });
  });
}

void bind_samples(Class& type) {
  type.def("gradient_hook", gradient_hook)
      .def("series",
           [](MonitorWatch& self, std::string_view kind, int64_t chunk, nb::handle name) {
             return self.monitor.series(kind_named(kind), chunk, to_text(name));
           })
      .def(
          "take",
          [](MonitorWatch& self, uint32_t series, nb::handle tensor, SpreadPtr spread,
             int32_t micro_step, bool has_gradient, nb::handle ops) {
            Monitor& monitor = self.monitor;
            const GaugePtr gauge = ops.is_none()
                                       ? monitor.gauge(monitor.catalog().series[series].kind)
                                       : monitor.ad_hoc_gauge(to_json(ops));
            monitor.add({{.series = series, .micro_step = micro_step},
                         self.meter.measure(tensor, gauge),
                         0,
                         std::move(spread),
                         has_gradient});
          },
          "series"_a, "tensor"_a.none(), "spread"_a.none() = nb::none(),
          "micro_step"_a = kWholeStep, "has_gradient"_a = true, "ops"_a.none() = nb::none())
      .def(
          "add",
          [](MonitorWatch& self, uint32_t series, const std::map<std::string, double>& figures,
             int64_t count, SpreadPtr spread, int32_t micro_step) {
            Point point{.series = series, .micro_step = micro_step};
            for (const auto& [name, value] : figures) {
              if (const auto figure = parse_figure(name)) point.figures.set(*figure, value);
            }
            self.monitor.add({std::move(point), nullptr, count, std::move(spread)});
          },
          "series"_a, "figures"_a, "count"_a = 1, "spread"_a.none() = nb::none(),
          "micro_step"_a = kWholeStep)
      .def("sign_agreement",
           [](MonitorWatch& self, nb::handle first, nb::handle second) -> std::optional<int64_t> {
             const std::optional<View> a = self.meter.view_of(first);
             const std::optional<View> b = self.meter.view_of(second);
             if (!a || !b || a->shape != b->shape) return std::nullopt;
             return sign_agreement(*a, *b);
           })
      .def("add_to_probe",
           [](MonitorWatch& self, nb::handle name, const RawView& gradient) {
             self.monitor.add_to_probe(to_text(name), to_view(gradient));
           })
      .def("add_stack",
           [](MonitorWatch& self, nb::handle module, nb::handle stack) {
             self.monitor.add_stack(to_text(module), to_text(stack));
           })
      .def("latest_figures", latest_figures);
}

// The readings that a monitor gives to the device queue are all measures.
void bind_device_results(Class& type) {
  type.def("take_values",
           [](MonitorWatch& self, const ReadingHandle& handle, const RawView& values) {
             static_cast<Measure&>(*handle.reading).read(to_view(values), self.meter.threads);
           })
      .def("take_counts", [](MonitorWatch& /*self*/, const ReadingHandle& handle,
                             const std::vector<int64_t>& counts) {
        auto& measure = static_cast<Measure&>(*handle.reading);
        const auto middle = counts.begin() + std::ssize(measure.gauge->magnitudes);
        measure.magnitudes.assign(counts.begin(), middle);
        measure.values.assign(middle, counts.end());
      });
}

}  // namespace

void bind_monitor(nb::module_& module) {
  bind_values(module);
  module.def("float_at_most", float_at_most);
  Class type(module, "Monitor");
  bind_steps(type);
  bind_samples(type);
  bind_device_results(type);
}

}  // namespace tensorprobe::bindings
