#pragma once

// The framework-free half of recording: it names, selects, summarises and stores what an adapter
// shows it. The adapter makes one call at a time.

#include <memory>
#include <unordered_map>

#include "tensorprobe/capture/config.h"
#include "tensorprobe/capture/producers.h"
#include "tensorprobe/capture/step_output.h"
#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

// A record in the making. Afterwards it is the handle for its children and for its gradient.
struct Call {
  Record record;
  std::shared_ptr<Call> parent;
  std::string stem;
  int64_t index = 0;
  int64_t step = 0;
  bool is_selected = false;
  bool selects_children = false;
  bool saves_tensors = false;
  bool has_children = false;
  bool has_gradient = false;
};
using CallPtr = std::shared_ptr<Call>;

struct CallSite {
  RecordKind kind;
  std::string_view subject;  // "Functional.gelu", a module's class, or a parameter's name.
  std::string_view op;
  std::string_view path;  // Of a module. A call takes its parent's.
  std::string_view autocast;
  bool grad_enabled = true;
  bool in_backward = false;
};

struct Run {
  std::string framework;
  std::string framework_version;
  int64_t rank = 0;
  int64_t world_size = 1;
  int threads = 1;
  Json settings;
};

// A tensor as the adapter found it. `info` has all but what follows from the values.
struct TensorSource {
  TensorInfo info;
  std::optional<View> values;  // In host memory.
  uintptr_t address = 0;       // On its own device.
};

enum class Role : uint8_t { kInput, kResult, kWritten };

class Recorder {
 public:
  explicit Recorder(Config config);

  const Config& config() const { return config_; }
  int64_t step() const { return step_; }

  // Opens the current step unless it is open. False if it is not to be recorded.
  bool start(const Run& run);
  // Writes the step's files. More records may follow.
  void stop();
  void next_step();
  // Ends the step as the process exits.
  void close(bool finished);
  // In a forked child: lets go of the parent's files without touching them.
  void abandon();

  int add_stack(const Frames& frames);

  CallPtr begin(const CallSite& site, const CallPtr& parent);
  CallPtr begin_gradient(const CallPtr& forward);
  bool wants(const Call& call) const;
  Value tensor(const Call& call, const std::string& slot, Role role, TensorSource source);
  void finish(Call& call);

  // Notes that the adapter failed to capture something.
  void add_gap(const std::string& message, std::string_view detail);

 private:
  void select(Call& call) const;
  Json::Object header(const Run& run) const;

  Config config_;
  int64_t step_ = 0;
  bool step_opened_ = false;
  int threads_ = 1;
  StepOutput output_;
  Producers producers_;
  std::unordered_map<std::string, int64_t> counters_;
  std::vector<std::string> stacks_;  // As JSON.
};

}  // namespace tensorprobe
