#pragma once

#include "gradients.h"
#include "operators.h"
#include "parameter_gradients.h"
#include "session.h"
#include "shard_flow.h"

namespace tensorprobe::bindings {

// A call as it was on the way in.
struct Entry {
  CallPtr call;
  OperatorPtr op;  // Null for a module.
  std::vector<Seen> inputs;
  std::optional<Origins> origins;  // Absent if no gradient is to be followed.
};

// Runs the user's calls and modules, and records what goes in and what comes out. `args` is always
// a tuple, and `kwargs` a dict or None.
class Observer : public Session {
 public:
  using Session::Session;

  // What the TorchFunctionMode does with each function.
  nanobind::object call_function(nanobind::handle function, nanobind::handle args,
                                 nanobind::handle kwargs);
  nanobind::object call_operator(const OperatorPtr& op, nanobind::handle function,
                                 nanobind::handle args, nanobind::handle kwargs);
  // What `Module.__call__` does. It hands an outermost module to `run_outermost`, which calls back.
  nanobind::object on_module(nanobind::handle module, nanobind::handle args,
                             nanobind::handle kwargs);
  nanobind::object call_module(nanobind::handle module, nanobind::handle args,
                               nanobind::handle kwargs);

  // The three stages of a recorded call. enter() gives nothing if it failed.
  std::optional<Entry> enter(const OperatorPtr& op, nanobind::handle args, nanobind::handle kwargs,
                             bool follows_gradients, bool is_forced = false);
  nanobind::object run(const Entry& entry, nanobind::handle function, nanobind::handle args,
                       nanobind::handle kwargs);
  // Unless it is told, it finds out by itself which inputs were written.
  void leave(Entry& entry, nanobind::handle result,
             const std::optional<std::vector<nanobind::object>>& written = std::nullopt);

  bool wants_calls() const {
    return recorder.config().records_calls() && !calls_paused && recorder.is_in_token_range();
  }
  bool records_calls() { return wants_calls() && is_watching(); }
  void follow_parameters(const std::vector<KnownModulePtr>& modules);
  Gradients& gradients() { return *gradients_; }

  ModelTable models{*this};
  ParameterGradients parameter_gradients{*this};
  bool calls_paused = false;
  // Each is None, or stands in for run(). That of collectives does the other two stages as well.
  nanobind::object run_collective = nanobind::none();
  nanobind::object run_listed = nanobind::none();
  nanobind::object run_outermost = nanobind::none();
  nanobind::object before_module = nanobind::none();

 private:
  Entry take_inputs(CallPtr call, nanobind::handle args, nanobind::handle kwargs,
                    bool follows_gradients);
  Entry enter_module(const KnownModule& module, nanobind::handle args, nanobind::handle kwargs);
  void note_root(RecordKind kind, const KnownModule& module, nanobind::handle args,
                 nanobind::handle kwargs);
  void take_outputs(Entry& entry, nanobind::handle result,
                    std::span<const nanobind::object> written);

  bool has_shards() { return !reader.shards().is_empty(); }

  Operators operators_{api};
  ShardFlow shard_flow_{*this};
  std::shared_ptr<Gradients> gradients_ = std::make_shared<Gradients>(*this);
};

}  // namespace tensorprobe::bindings
