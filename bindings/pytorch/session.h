#pragma once

#include "../stack_table.h"
#include "tensor_reader.h"

namespace tensorprobe::bindings {

// It holds no Python object, since a thread may end without the GIL.
struct ThreadState {
  CallPtr scope;  // The innermost record that is open.
  int module_depth = 0;
  bool creates_graph = false;
  // Calls beneath this frame are not recorded. Unlike a flag, it cannot be left set by an
  // exception: a frame that has ended is beneath nothing. Whoever sets it keeps the frame alive.
  const void* quiet_frame = nullptr;
};

ThreadState& this_thread();

// The recorder, and what all parts of the PyTorch capture share. The GIL keeps their calls one at a
// time, but any call into Python may let another thread in.
class Session {
 public:
  Session(ConfigSource source, nanobind::handle bridge);

  // Does our own work, unseen by modes and subclasses. A failure is noted as a gap.
  template <typename Work>
  void guarded(Work work) {
    const nanobind::object guard = hide();
    try {
      work();
    } catch (...) {
      unhide(guard);
      return note_failure();
    }
    unhide(guard);
  }

  // Call it while an exception is being handled.
  void note_failure();

  // Whether this thread's calls are to be recorded now.
  bool is_watching();
  bool is_quiet();
  // Whether a compiler is watching. What it saw of us would end up in the user's graph.
  bool is_tracing() const;
  // The part of that which can hold in a backward pass.
  bool is_traced() const;

  CallPtr begin(RecordKind kind, std::string_view subject, std::string_view op,
                std::string_view path = {}, bool is_forced = false);
  CallPtr begin_gradient(const CallPtr& forward, size_t incoming, size_t outgoing);
  void set_gradient(Call& call, bool is_outgoing, size_t index, nanobind::handle gradient);

  // -1 outside a backward pass.
  int64_t backward_pass() const;

  TorchApi api;
  Recorder recorder;
  TensorReader reader{recorder, api};
  bool is_on = false;

 private:
  nanobind::object hide() const;
  static void unhide(nanobind::handle guard);

  StackTable stacks_;
};

}  // namespace tensorprobe::bindings
