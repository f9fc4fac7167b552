#include "monitor_watch.h"

#include <fmt/core.h>

#include "../../python_calls.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

using monitor::Kind;

void MonitorWatch::note_gap(const std::string& cause, const std::string& /*detail*/) {
  monitor.warn_once("the monitor has left something out: " + cause);
}

void MonitorWatch::add_module(nb::handle module, int64_t chunk, std::optional<std::string> name,
                              nb::object feature) {
  modules_.try_emplace(module.ptr(),
                       std::make_shared<Module>(
                           Module{nb::borrow(module), chunk, std::move(name), std::move(feature)}));
}

void MonitorWatch::forget_step() {
  gradients_->forget();
  meter.forget();
  micro_steps_.clear();
  for (const auto& entry : modules_) {
    entry.second->last = {};
    entry.second->without_graph.clear();
  }
}

// Some programs train a model that they have never taken out of evaluation mode.
bool MonitorWatch::is_training(nb::handle module) {
  static const Name training("training");
  const bool says_so = training.is_true_of(module);
  has_trained_ |= says_so;
  return (says_so || !has_trained_) && call(api.is_grad_enabled).is(Py_True);
}

std::optional<MonitorWatch::Turn> MonitorWatch::turn_of(Module& module, bool is_outermost,
                                                        bool is_recomputed) {
  const bool has_graph = call(api.is_grad_enabled).is(Py_True);
  if (is_recomputed) {
    if (!has_graph || module.without_graph.empty()) return std::nullopt;
    const Turn turn = module.without_graph.front();
    module.without_graph.pop_front();
    return turn;
  }
  int32_t& micro_step = micro_steps_[module.chunk];
  if (is_outermost && module.last.micro_step == micro_step) ++micro_step;
  module.last = {micro_step, module.last.micro_step == micro_step ? module.last.repeat + 1 : 0};
  if (!has_graph) module.without_graph.push_back(module.last);
  return module.last;
}

nb::object MonitorWatch::on_module(nb::handle next, nb::handle module, nb::handle args,
                                   nb::handle kwargs) {
  const auto known = modules_.find(module.ptr());
  if (known == modules_.end() || is_tracing()) return next(module, args, kwargs);
  const ModulePtr watched = known->second;
  const std::thread::id thread = std::this_thread::get_id();
  const bool is_outermost = !passes_.contains(thread);
  const auto end_pass = [&](void* /*unused*/) { passes_.erase(thread); };
  const std::unique_ptr<void, decltype(end_pass)> pass(is_outermost ? this : nullptr, end_pass);
  if (is_outermost) passes_[thread] = backward_pass() >= 0 || is_training(module);

  std::optional<Entered> entered;
  if (passes_[thread]) guarded([&] { entered = enter(watched, is_outermost, args, kwargs); });
  nb::object result = next(module, args, kwargs);
  if (entered) guarded([&] { leave(*entered, args, kwargs, result); });
  return result;
}

std::optional<MonitorWatch::Entered> MonitorWatch::enter(const ModulePtr& module, bool is_outermost,
                                                         nb::handle args, nb::handle kwargs) {
  const bool is_recomputed = backward_pass() >= 0;
  const std::optional<Turn> turn = turn_of(*module, is_outermost, is_recomputed);
  if (!turn || (!module->name && module->feature.is_none())) return std::nullopt;
  Entered entered{std::make_shared<ModuleCall>()};
  ModuleCall& own = *entered.call;
  own.module = module;
  own.turn = *turn;
  own.is_recomputed = is_recomputed;
  if (!module->name) return entered;

  const monitor::MonitorConfig& config = monitor.config();
  Slots slots = input_slots(api, config.dialect, args, kwargs);
  own.input_suffixes = std::move(slots.suffixes);
  entered.inputs = std::move(slots.tensors);
  for (size_t at = 0; config.activations && !is_recomputed && at < entered.inputs.size(); ++at)
    take(own, Kind::kActivation, true, at, entered.inputs[at]);
  if (config.activation_gradients && call(api.is_grad_enabled).is(Py_True))
    entered.origins.emplace(api, entered.inputs);
  return entered;
}

void MonitorWatch::leave(Entered& entered, nb::handle args, nb::handle kwargs, nb::handle result) {
  ModuleCall& own = *entered.call;
  if (own.module->name) {
    Slots slots = output_slots(api, monitor.config().dialect, result);
    own.output_suffixes = std::move(slots.suffixes);
    const bool takes = monitor.config().activations && !own.is_recomputed;
    for (size_t at = 0; takes && at < slots.tensors.size(); ++at)
      take(own, Kind::kActivation, false, at, slots.tensors[at]);
    if (entered.origins) {
      gradients_->follow(entered.call,
                         entered.origins->connect(entered.inputs, slots.tensors,
                                                  changed_among(api, entered.inputs)),
                         false);
    }
  }
  if (!own.module->feature.is_none() && !own.is_recomputed && own.turn.repeat == 0)
    own.module->feature(args, kwargs, result, own.turn.micro_step);
}

void MonitorWatch::take(const ModuleCall& call, Kind kind, bool is_input, size_t slot,
                        const Seen& seen) {
  monitor::MeasurePtr measure = meter.measure_or_reuse(seen, monitor.gauge(kind));
  if (!measure) return;
  Module& module = *call.module;
  // The first letter keeps the two kinds apart.
  std::string key = kind == Kind::kActivation ? "a." : "g.";
  if (kind != Kind::kActivation && monitor.config().dialect == monitor::Dialect::kSecond)
    key += "grad_";
  key += is_input ? "input" : "output";
  key += (is_input ? call.input_suffixes : call.output_suffixes)[slot];
  if (call.turn.repeat > 0) key += fmt::format("#{}", call.turn.repeat + 1);
  const auto [series, is_new] = module.series.try_emplace(key);
  if (is_new)
    series->second = monitor.series(kind, module.chunk, module.name.value_or("") + key.substr(1));
  monitor.add({{.series = series->second, .micro_step = call.turn.micro_step}, std::move(measure)});
}

CallPtr MonitorWatch::begin_gradient(const CallPtr& forward, size_t /*incoming*/,
                                     size_t /*outgoing*/) {
  return forward;
}

void MonitorWatch::set_gradient(Call& call, bool is_outgoing, size_t index, nb::handle gradient) {
  if (!api.is_tensor(gradient)) return;
  take(static_cast<ModuleCall&>(call), Kind::kActivationGradient, is_outgoing, index,
       api.see(gradient));
}

}  // namespace tensorprobe::bindings
