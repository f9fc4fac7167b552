#pragma once

#include <deque>
#include <unordered_map>

#include "../gradients.h"
#include "meter.h"
#include "slots.h"
#include "tensorprobe/monitor/monitor.h"

namespace tensorprobe::bindings {

// A monitor's view of a job. It sees modules and their gradients as the recorder does, but
// makes samples of them, and no records.
class MonitorWatch : public Watch {
 public:
  MonitorWatch(monitor::ConfigFile file, nanobind::handle bridge)
      : Watch(bridge), monitor(std::move(file)) {}

  // Its activations are taken if it has a name. `feature` is None, or is called after each of its
  // calls with the arguments, the keyword arguments, the result and the micro-step.
  void add_module(nanobind::handle module, int64_t chunk, std::optional<std::string> name,
                  nanobind::object feature);
  void forget_modules() { modules_.clear(); }

  // Runs `next(module, args, kwargs)`.
  nanobind::object on_module(nanobind::handle next, nanobind::handle module, nanobind::handle args,
                             nanobind::handle kwargs);
  // Takes the gradients that a backward pass which raised has left open.
  void flush_gradients() { gradients_->flush(); }
  void forget_step();

  void note_gap(const std::string& cause, const std::string& detail) override;
  CallPtr begin_gradient(const CallPtr& forward, size_t incoming, size_t outgoing) override;
  void set_gradient(Call& call, bool is_outgoing, size_t index, nanobind::handle gradient) override;
  void finish_gradient(Call& /*call*/) override {}
  bool wants_outgoing(const Call& /*call*/) override { return true; }
  bool looks_before_nodes() override { return false; }

  monitor::Monitor monitor;
  Meter meter{api};

 private:
  // Which call of a module it is: in which micro-step, and the how-manieth in that.
  struct Turn {
    int32_t micro_step = -1;
    int32_t repeat = 0;
  };
  struct Module {
    nanobind::object object;
    int64_t chunk = 0;
    std::optional<std::string> name;
    nanobind::object feature;
    Turn last;
    std::deque<Turn> without_graph;  // Calls that a checkpoint will repeat, with a graph.
    std::unordered_map<std::string, uint32_t> series;
  };
  using ModulePtr = std::shared_ptr<Module>;
  struct ModuleCall : Call {
    ModulePtr module;
    Turn turn;
    bool is_recomputed = false;
    std::vector<std::string> input_suffixes;
    std::vector<std::string> output_suffixes;
  };
  struct Entered {
    std::shared_ptr<ModuleCall> call;
    std::vector<Seen> inputs;
    std::optional<Origins> origins;
  };

  bool is_training(nanobind::handle module);
  std::optional<Turn> turn_of(Module& module, bool is_outermost, bool is_recomputed);
  std::optional<Entered> enter(const ModulePtr& module, bool is_outermost, nanobind::handle args,
                               nanobind::handle kwargs);
  void leave(Entered& entered, nanobind::handle args, nanobind::handle kwargs,
             nanobind::handle result);
  void take(const ModuleCall& call, monitor::Kind kind, bool is_input, size_t slot,
            const Seen& seen);

  std::unordered_map<const void*, ModulePtr> modules_;
  std::map<int64_t, int32_t> micro_steps_;  // By chunk.
  bool has_trained_ = false;
  // For each thread that is inside a model: whether that call is one of training.
  std::unordered_map<std::thread::id, bool> passes_;
  std::shared_ptr<Gradients> gradients_ = std::make_shared<Gradients>(*this);
};

}  // namespace tensorprobe::bindings
