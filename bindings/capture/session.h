#pragma once

#include "../stack_table.h"
#include "tensor_reader.h"
#include "watch.h"

namespace tensorprobe::bindings {

// It holds no Python object, since a thread may end without the GIL.
struct ThreadState {
  CallPtr scope;  // The innermost record that is open.
  int module_depth = 0;
  std::optional<bool> creates_graph;  // Of the innermost backward pass that it has started.
  // Calls beneath this frame are not recorded. Unlike a flag, it cannot be left set by an
  // exception: a frame that has ended is beneath nothing. Whoever sets it keeps the frame alive.
  const void* quiet_frame = nullptr;
};

ThreadState& this_thread();

// The recorder, and what all parts of the capture share.
class Session : public Watch {
 public:
  Session(ConfigSource source, nanobind::handle bridge);

  void note_gap(const std::string& cause, const std::string& detail) override;

  // Whether this thread's calls are to be recorded now.
  bool is_watching();
  bool is_quiet();
  // At the start and the end of a backward pass. Returns what this thread had before.
  std::optional<bool> swap_creates_graph(std::optional<bool> value);

  CallPtr begin(RecordKind kind, std::string_view subject, std::string_view op,
                std::string_view path = {}, bool is_forced = false);
  CallPtr begin_gradient(const CallPtr& forward, size_t incoming, size_t outgoing) override;
  void set_gradient(Call& call, bool is_outgoing, size_t index, nanobind::handle gradient) override;
  void finish_gradient(Call& call) override { recorder.finish(call); }
  bool wants_outgoing(const Call& call) override {
    return recorder.wants_values(call, Role::kResult);
  }
  bool looks_before_nodes() override { return recorder.live_check().reads_flag(); }

  Recorder recorder;
  TensorReader reader{recorder, api};
  bool is_on = false;

 private:
  StackTable stacks_;
  // Autograd has a thread for each accelerator, which runs the passes that others have started.
  int threads_creating_graphs_ = 0;
};

}  // namespace tensorprobe::bindings
