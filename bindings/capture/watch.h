#pragma once

#include "framework.h"
#include "tensorprobe/capture/call.h"

namespace tensorprobe::bindings {

// Whoever looks on while a job runs: the recorder's session, or a monitor. The GIL keeps its calls
// one at a time, but any call into Python may let another thread in.
class Watch {
 public:
  explicit Watch(nanobind::handle bridge) : framework_(Framework::of(bridge)) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  virtual ~Watch() = default;

  // Does our own work, unseen by modes and subclasses. A failure is noted as a gap.
  template <typename Work>
  void guarded(Work work) {
    const nanobind::object guard = api.hide();
    try {
      work();
    } catch (...) {
      api.unhide(guard);
      return note_failure();
    }
    api.unhide(guard);
  }

  // Call it while an exception is being handled.
  void note_failure();
  virtual void note_gap(const std::string& cause, const std::string& detail) = 0;

  bool is_tracing() const { return api.is_tracing(); }
  bool is_traced() const { return api.is_traced(); }
  int64_t backward_pass() const { return api.backward_pass(); }

  // The gradients of a call that is followed come in this order.
  virtual CallPtr begin_gradient(const CallPtr& forward, size_t incoming, size_t outgoing) = 0;
  virtual void set_gradient(Call& call, bool is_outgoing, size_t index,
                            nanobind::handle gradient) = 0;
  virtual void finish_gradient(Call& call) = 0;
  virtual bool wants_outgoing(const Call& call) = 0;
  // Whether something must be read before each node, as well as after it.
  virtual bool looks_before_nodes() = 0;

 private:
  std::unique_ptr<Framework> framework_;

 public:
  Framework& api = *framework_;
};

}  // namespace tensorprobe::bindings
