// The recorder as the adapters see it. _core.pyi describes each member.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../areas.h"
#include "../python_json.h"
#include "../python_text.h"
#include "../python_view.h"
#include "cuda_queue.h"
#include "monitor/bindings.h"
#include "observer.h"
#include "python_flag.h"
#include "value_encoder.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

struct CallHandle {
  CallPtr call;
};

using Objects = std::vector<nb::object>;
using Class = nb::class_<Observer>;

Objects tensors_of(const std::vector<Seen>& seen) {
  Objects tensors;
  tensors.reserve(seen.size());
  for (const Seen& one : seen) tensors.push_back(one.tensor);
  return tensors;
}

void take_pieces(const ReadingHandle& handle, const nb::list& numbers) {
  std::vector<Number> pieces;
  pieces.reserve(numbers.size());
  for (const nb::handle number : numbers) {
    const Json stored = to_json(number);
    pieces.push_back(stored.number() != nullptr ? *stored.number()
                                                : nb::cast<double>(nb::float_(number)));
  }
  handle.reading->complete(summary_of_pieces(pieces, handle.dtype, handle.count));
}

void bind_types(nb::module_& module) {
  nb::enum_<RecordKind>(module, "Kind")
      .value("MODULE", RecordKind::kModule)
      .value("PARAMETER_GRADIENTS", RecordKind::kParameterGradients)
      .value("INPUTS", RecordKind::kInputs)
      .value("UPDATE", RecordKind::kUpdate)
      .value("SAVED", RecordKind::kSaved);
  nb::enum_<Hazard>(module, "Hazard")
      .value("NONE", Hazard::kNone)
      .value("WRITES", Hazard::kWrites)
      .value("LENDS", Hazard::kLends);
  nb::class_<ReadingHandle>(module, "Reading")
      .def("take_pieces", take_pieces)
      .def("give_up", [](const ReadingHandle& self) { self.reading->is_done = true; });

  nb::class_<Operator>(module, "Operator")
      .def(
          "__init__",
          [](Operator* self, const std::string& subject, const std::string& qualified,
             bool writes_first, bool has_insides, bool is_collective, Hazard hazard,
             const Operator* as_syntax, const std::optional<nb::dict>& attributes,
             bool returns_scratch) {
            new (self) Operator{subject,
                                qualified,
                                writes_first,
                                has_insides,
                                is_collective,
                                hazard,
                                as_syntax ? std::make_shared<Operator>(*as_syntax) : nullptr,
                                attributes ? nb::object(*attributes) : nb::object(),
                                returns_scratch};
          },
          "subject"_a, "qualified"_a, nb::kw_only(), "writes_first"_a = false,
          "has_insides"_a = false, "is_collective"_a = false, "hazard"_a = Hazard::kNone,
          "as_syntax"_a.none() = nb::none(), "attributes"_a.none() = nb::none(),
          "returns_scratch"_a = false);

  nb::class_<CallHandle>(module, "Call")
      .def_prop_ro("is_selected", [](const CallHandle& self) { return self.call->is_selected; })
      .def_prop_ro("wants_gradient",
                   [](const CallHandle& self) { return self.call->wants_gradient; })
      .def_prop_ro("name", [](const CallHandle& self) { return to_python(self.call->record.name); })
      .def_prop_ro("operator", [](const CallHandle& self) { return self.call->record.op; })
      .def("set_collective", [](const CallHandle& self, nb::handle details) {
        self.call->record.collective = to_json(details);
      });

  nb::class_<Entry>(module, "Entry")
      .def_prop_ro("call", [](const Entry& self) { return CallHandle{self.call}; })
      .def_prop_ro("inputs", [](const Entry& self) { return tensors_of(self.inputs); });

  nb::class_<ParameterGradients::Hook>(module, "ParameterHook")
      .def("__call__", &ParameterGradients::Hook::operator(), nb::arg().none());

  // Before a node it is given the gradients that come in. After one, those that go out come first.
  using Hook = Gradients::HookHandle;
  nb::class_<Hook>(module, "NodeHook")
      .def("__call__",
           [](const Hook& self, nb::handle outgoing, nb::handle incoming) {
             if (const auto gradients = self.hook->gradients.lock()) {
               gradients->on_node(*self.hook, self.takes_incoming ? incoming : nb::handle(),
                                  outgoing);
             }
           })
      .def("__call__", [](const Hook& self, nb::handle incoming) {
        if (const auto gradients = self.hook->gradients.lock()) {
          gradients->on_node(*self.hook, incoming, {});
        }
      });
}

void bind_steps(Class& type) {
  type.def(
          "__init__",
          [](Observer* self, const std::optional<Path>& file, nb::handle arguments,
             nb::handle bridge) {
            new (self)
                Observer(ConfigSource(file, {to_json(arguments), "PrecisionDebugger"}), bridge);
          },
          "config_file"_a.none(), "arguments"_a, "bridge"_a)
      .def_prop_ro("level", [](Observer& self) { return level_name(self.recorder.config().level); })
      .def_prop_ro("task", [](Observer& self) { return task_name(self.recorder.config().task); })
      .def_prop_ro("dump_path", [](Observer& self) { return self.recorder.config().dump_path; })
      .def_prop_ro("records_modules",
                   [](Observer& self) { return self.recorder.config().records_modules(); })
      .def_prop_ro("checks_overflow",
                   [](Observer& self) { return self.recorder.config().checks_overflow(); })
      .def_prop_ro("async_dump", [](Observer& self) { return self.recorder.config().async_dump; })
      .def_prop_ro("enable_dataloader",
                   [](Observer& self) { return self.recorder.config().enable_dataloader; })
      .def_prop_ro("step", [](Observer& self) { return self.recorder.step(); })
      .def_prop_ro("folder", [](Observer& self) { return self.recorder.output().folder(); })
      .def_prop_ro("free_benchmark",
                   [](Observer& self) { return self.recorder.config().free_benchmark; })
      .def_prop_ro("listed", [](Observer& self) { return self.recorder.config().list; })
      .def("source_of",
           [](Observer& self, const CallHandle& handle) {
             return to_python(
                 short_location(self.recorder.output().source_of(handle.call->record.stack)));
           })
      .def("selects_step", [](Observer& self) { return self.recorder.selects_step(); })
      .def(
          "start",
          [](Observer& self, const std::string& version, int64_t rank,
             std::optional<int64_t> world_size, int threads, nb::handle settings,
             const std::optional<std::pair<int64_t, int64_t>>& token_range,
             const std::optional<ScheduledTokens>& scheduled_tokens, nb::handle overflow_flag) {
            return self.recorder.start({self.api.name, version, rank, world_size, threads,
                                        to_json(settings), token_range, scheduled_tokens,
                                        to_flag(overflow_flag)});
          },
          "version"_a, "rank"_a, "world_size"_a.none(), "threads"_a, "settings"_a,
          "token_range"_a.none(), "scheduled_tokens"_a.none(), "overflow_flag"_a.none())
      .def_prop_rw(
          "is_on", [](Observer& self) { return self.is_on; },
          [](Observer& self, bool is_on) { self.reader.set_caching(self.is_on = is_on); })
      .def("stop", [](Observer& self) { self.recorder.stop(); })
      .def("go_to_step", [](Observer& self, int64_t step) { self.recorder.go_to_step(step); })
      .def("move_to", [](Observer& self, const Path& path) { self.recorder.move_to(path); })
      .def("close", [](Observer& self, bool finished) { self.recorder.close(finished); })
      .def("abandon", [](Observer& self) { self.recorder.abandon(); })
      .def("flush_gradients",
           [](Observer& self) {
             self.gradients().flush();
             self.parameter_gradients.flush();
           })
      .def("forget_step",
           [](Observer& self) {
             self.gradients().forget();
             self.parameter_gradients.forget();
             self.models.forget();
             self.calls_paused = false;
             this_thread().scope = nullptr;
           })
      .def("add_gap", [](Observer& self, nb::handle message, nb::handle detail) {
        self.recorder.output().add_gap(to_text(message), to_text(detail));
      });
}

void bind_state(Class& type) {
  type.def_prop_ro("records_calls", &Observer::records_calls)
      .def_prop_ro("wants_calls", &Observer::wants_calls)
      .def_prop_ro("is_watching", [](Observer& self) { return self.is_watching(); })
      .def_rw("run_outermost", &Observer::run_outermost)
      .def_rw("before_module", &Observer::before_module, nb::arg().none())
      .def_rw("run_collective", &Observer::run_collective, nb::arg().none())
      .def_rw("run_listed", &Observer::run_listed, nb::arg().none())
      .def_prop_ro("is_in_module",
                   [](Observer& /*self*/) { return this_thread().module_depth > 0; })
      .def_prop_ro("scope",
                   [](Observer& /*self*/) {
                     const CallPtr& scope = this_thread().scope;
                     return scope ? std::optional(CallHandle{scope}) : std::nullopt;
                   })
      .def(
          "set_scope",
          [](Observer& /*self*/, const CallHandle* scope) {
            this_thread().scope = scope != nullptr ? scope->call : nullptr;
          },
          nb::arg().none())
      .def(
          "set_quiet_frame",
          [](Observer& /*self*/, nb::handle frame) {
            this_thread().quiet_frame = frame.is_none() ? nullptr : frame.ptr();
          },
          nb::arg().none())
      .def_prop_ro("is_quiet", [](Observer& self) { return self.is_quiet(); })
      .def(
          "swap_creates_graph",
          [](Observer& self, std::optional<bool> value) { return self.swap_creates_graph(value); },
          nb::arg().none())
      .def("note_unknown_write", [](Observer& self) { self.reader.cache().note_unknown_write(); })
      .def("note_alias",
           [](Observer& self, nb::handle tensor, bool is_lasting) {
             if (!is_lasting) return self.reader.cache().note_unknown_write();
             self.guarded([&] { self.reader.lend(tensor); });
           })
      .def(
          "note_shard",
          [](Observer& self, nb::handle tensor, nb::handle axes) {
            if (axes.is_none() || !self.recorder.config().carries_shards()) return;
            self.reader.shards().set(tensor, to_shard(axes));
          },
          nb::arg(), nb::arg().none())
      .def("forget_shard",
           [](Observer& self, nb::handle tensor) {
             if (!self.reader.shards().is_empty()) self.reader.shards().set(tensor, nullptr);
           })
      .def("release_tensors", [](Observer& self) {
        self.reader.cache().clear();
        self.reader.shards().release_tensors();
      });
}

void bind_models(Class& type) {
  type.def("adopt",
           [](Observer& self, nb::handle model, nb::handle path) {
             self.follow_parameters(self.models.adopt(model, to_text(path)));
           })
      .def("single_out",
           [](Observer& self, nb::handle module, nb::handle name) {
             self.calls_paused = true;
             self.parameter_gradients.follow(self.models.single_out(module, to_text(name)));
           })
      .def("end_singling_out",
           [](Observer& self) {
             self.calls_paused = false;
             self.models.end_singling_out();
           })
      .def("knows",
           [](Observer& self, nb::handle module) { return self.models.find(module) != nullptr; })
      .def_prop_ro("has_models", [](Observer& self) { return !self.models.is_empty(); })
      .def("name_of", [](Observer& self, nb::handle tensor) {
        const std::string* name = self.reader.name_of(tensor);
        return to_python(name != nullptr ? *name : "");
      });
}

void bind_calls(Class& type) {
  const nb::arg any;
  const auto or_none = nb::arg().none();
  type.def("call_function", &Observer::call_function, any, any, or_none)
      .def("call_operator", &Observer::call_operator, any, any, any, or_none)
      .def("on_module", &Observer::on_module)
      .def("call_module", &Observer::call_module)
      .def(
          "enter",
          [](Observer& self, const Operator& op, nb::handle args, nb::handle kwargs,
             bool follows_gradients, bool is_forced) {
            return self.enter(std::make_shared<Operator>(op), args, kwargs, follows_gradients,
                              is_forced);
          },
          any, any, or_none, "follows_gradients"_a = true, "is_forced"_a = false)
      .def("run", &Observer::run, any, any, any, or_none)
      .def("leave", &Observer::leave, any, or_none, "written"_a.none() = nb::none());
}

void bind_records(Class& type) {
  type.def(
          "begin",
          [](Observer& self, RecordKind kind, nb::handle subject, nb::handle op, nb::handle path,
             bool is_forced) {
            return CallHandle{
                self.begin(kind, to_text(subject), to_text(op), to_text(path), is_forced)};
          },
          "kind"_a, "subject"_a, "operator"_a = "", "path"_a = "", "is_forced"_a = false)
      .def("add_inputs",
           [](Observer& self, const CallHandle& handle, const nb::tuple& args,
              const nb::dict& kwargs) { add_inputs(self, *handle.call, args, kwargs); })
      .def("add_outputs",
           [](Observer& self, const CallHandle& handle, const nb::tuple& results,
              const Objects& written) { add_outputs(self, *handle.call, results, written); })
      .def("add_parameters",
           [](Observer& self, const CallHandle& handle, const nb::dict& members) {
             Call& call = *handle.call;
             const bool are_gradients = call.record.kind == RecordKind::kParameterGradients;
             const Role role = are_gradients ? Role::kResult : Role::kInput;
             if (!self.recorder.wants_values(call, role)) return;
             ValueEncoder encoder(self, call, role);
             for (const auto& [key, tensor] : members) {
               const std::string name = to_text(key);
               Value value = encoder.encode(tensor, are_gradients ? name : "parameters." + name);
               call.record.parameters.push_back(
                   {name, are_gradients ? Value{Value::List{std::move(value)}} : std::move(value)});
             }
           })
      .def("path_of",
           [](Observer& self, nb::handle module) {
             const KnownModulePtr known = self.models.find(module);
             return known ? std::optional(known->path) : std::nullopt;
           })
      .def("leave_out_outputs",
           [](Observer& /*self*/, const CallHandle& handle) {
             handle.call->record.has_outputs = false;
           })
      .def("begin_gradient",
           [](Observer& self, const CallHandle& forward, size_t incoming, size_t outgoing) {
             return CallHandle{self.begin_gradient(forward.call, incoming, outgoing)};
           })
      .def("set_gradient",
           [](Observer& self, const CallHandle& handle, bool is_outgoing, size_t index,
              nb::handle gradient) {
             self.set_gradient(*handle.call, is_outgoing, index, gradient);
           })
      .def("reach_node", [](Observer& self, uint64_t number) { self.gradients().reach(number); })
      .def(
          "set_saved",
          [](Observer& self, const CallHandle& handle, nb::handle value,
             const std::vector<std::pair<size_t, std::string>>& place) {
            set_saved(self, *handle.call, value, place);
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("draft",
           [](Observer& self, const CallHandle& handle) {
             self.recorder.finish(*handle.call, Finality::kDraft);
           })
      .def(
          "finish",
          [](Observer& self, const CallHandle& handle, const std::string& raised) {
            handle.call->record.raised = raised;
            self.recorder.finish(*handle.call);
          },
          "call"_a, "raised"_a = "");
}

void bind_device_results(Class& type) {
  type.def_prop_ro("waiting", [](Observer& self) { return self.recorder.queue().waiting(); })
      .def("take_values",
           [](Observer& self, const ReadingHandle& handle, const RawView& values) {
             self.recorder.read(*handle.reading, to_view(values));
           })
      .def("advance", [](Observer& self) { self.recorder.queue().advance(); });
}

}  // namespace

void bind_capture(nb::module_& module) {
  bind_types(module);
  Class type(module, "Recorder");
  bind_steps(type);
  bind_state(type);
  bind_models(type);
  bind_calls(type);
  bind_records(type);
  bind_device_results(type);
  bind_cuda(module);
  bind_monitor(module);
  module.def("warn", [](nb::handle message) { warn(to_text(message)); });
}

}  // namespace tensorprobe::bindings
