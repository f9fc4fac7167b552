#pragma once

// The framework-free half of recording: it names, selects, summarises and stores what an adapter
// shows it. The adapter makes one call at a time.

#include <unordered_map>

#include "tensorprobe/capture/config_source.h"
#include "tensorprobe/capture/cuts.h"
#include "tensorprobe/capture/record_queue.h"
#include "tensorprobe/capture/selection.h"
#include "tensorprobe/capture/shards/rank_split.h"
#include "tensorprobe/capture/silence.h"

namespace tensorprobe {

struct CallSite {
  RecordKind kind;
  std::string_view subject;  // "Functional.gelu", a module's class, or a parameter's name.
  std::string_view op;
  std::string_view path;  // Of a module. A call takes its parent's.
  std::string_view autocast;
  bool grad_enabled = true;
  bool in_backward = false;
  bool creates_graph = false;  // The backward pass is itself to be differentiated.
  bool is_forced = false;
};

struct Run {
  std::string framework;
  std::string framework_version;
  int64_t rank = 0;
  std::optional<int64_t> world_size;  // Unknown where the program names its rank itself.
  int threads = 1;
  Json settings;
  std::optional<std::pair<int64_t, int64_t>> token_range;
  std::optional<ScheduledTokens> scheduled_tokens;
  std::shared_ptr<OverflowFlag> overflow_flag;  // Null unless the device saturates.
};

enum class Role : uint8_t { kInput, kResult, kWritten };

class Recorder {
 public:
  explicit Recorder(ConfigSource source);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // A change in a watched file takes effect in the next step to open, or at once for dump_enable.
  const Config& config() const { return config_; }
  int64_t step() const { return step_; }

  // Whether start() might record the current step. It costs next to nothing.
  bool selects_step();
  // Opens the current step unless it is open. False if nothing is to be recorded now.
  bool start(const Run& run);
  // Writes the step's files. More records may follow.
  void stop();
  void go_to_step(int64_t step);
  // Ends the step here, so that it can begin afresh there.
  void move_to(const Path& dump_path);
  // Ends the step as the process exits.
  void close(bool finished);
  // In a forked child: lets go of the parent's files without touching them.
  void abandon();

  // The model is about to be called, for the next token.
  void begin_token() { ++token_; }
  bool is_in_token_range() const;
  // Narrows a tensor's description to the part that is to be recorded, and says how.
  std::vector<Cut> cut(TensorInfo& info) const;

  CallPtr begin(const CallSite& site, const CallPtr& parent);
  CallPtr begin_gradient(const CallPtr& forward);
  bool is_current(const Call& call) const { return call.epoch == epoch_ && output_.is_open(); }
  bool wants(const Call& call) const { return call.is_selected && is_current(call); }
  bool wants_values(const Call& call, Role role) const;
  // Whether the call needs more of a tensor than a device's own summary gives.
  bool wants_bytes(const Call& call) const;
  // Completes `source.info`, now or when its reading is done. If that differs from `expected`, the
  // tensor is reported to have changed behind the framework's back.
  void add_tensor(const Call& call, std::string_view slot, Role role, TensorSource& source,
                  ReadingPtr expected = nullptr);
  void finish(Call& call, Finality finality = Finality::kFinal);

  // Reads values that are on the host, or have come there, and saves them where that is wanted.
  void read(Reading& reading, const View& values);
  RecordQueue& queue() { return queue_; }
  StepOutput& output() { return output_; }
  LiveCheck& live_check() { return check_; }
  RankSplit& split() { return split_; }

 private:
  Json::Object header(const Run& run) const;
  void link_to_parent(Call& call, bool in_backward) const;
  void end_step(bool finished);

  ConfigSource source_;
  Config config_;
  StepOutput output_;
  LiveCheck check_{config_, output_};
  RecordQueue queue_{config_, output_, check_};
  std::optional<Selection> selection_{config_};
  Silence silence_{config_};
  RankSplit split_;

  int64_t step_ = 0;
  int64_t epoch_ = 0;
  bool step_opened_ = false;
  bool config_is_stale_ = false;
  std::unordered_map<std::string, int64_t> counters_;

  int threads_ = 1;
  bool has_cells_ = false;  // MindSpore's word for modules.
  std::optional<std::pair<int64_t, int64_t>> token_range_;
  int64_t token_ = -1;
  std::optional<Slice> request_rows_;
};

}  // namespace tensorprobe
