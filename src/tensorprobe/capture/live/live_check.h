#pragma once

#include "tensorprobe/capture/live/difference_watch.h"
#include "tensorprobe/capture/live/held_values.h"
#include "tensorprobe/capture/live/overflow_watch.h"
#include "tensorprobe/capture/live/saturation.h"

namespace tensorprobe {

// Judges each call as it is recorded, by the task overflow_check or nan_check or by bench_path, and
// saves the tensors of the first ones that it catches. A failure is reported, and the job goes on.
class LiveCheck {
 public:
  enum class Fate : uint8_t { kDropped, kWritten, kKept };  // The last with its tensors.

  LiveCheck(const Config& config, StepOutput& output) : config_(config), output_(output) {}

  bool is_on() const { return is_on_; }
  bool reads_flag() const { return saturation_.is_on(); }
  // Whether it has caught enough, and no later step is to be recorded.
  bool ends_recording() const;

  void begin_step(int64_t step, int64_t rank);
  void use_flag(std::shared_ptr<OverflowFlag> flag) { saturation_.use(std::move(flag)); }
  void pause();
  // Returns how many of the step's records were judged and not written.
  int64_t end_step();
  // Says what was checked, as the process exits.
  void sum_up();
  // In a forked child.
  void abandon();

  // The stages of a call that has been through the selection.
  void enter(Call& call);
  void hold(const Call& call, std::string_view slot, bool is_input, const TensorSource& source,
            const HoldOffer& offer) {
    holdings_.hold(call, slot, is_input, source, offer);
  }
  void leave(Call& call);
  // Once the figures of its tensors have come.
  Fate judge(Call& call);

 private:
  int64_t limit() const;
  bool is_spent() const { return caught_ >= limit(); }
  bool is_worth_keeping(Call& call);
  // False if enough have been caught already.
  bool announce(const Catch& caught);

  const Config& config_;
  StepOutput& output_;
  Holdings holdings_;
  Saturation saturation_;
  OverflowWatch overflows_;
  DifferenceWatch differences_;

  bool is_on_ = false;
  bool has_run_ = false;
  int64_t step_ = 0;
  int64_t rank_ = 0;
  int64_t serial_ = 0;
  int64_t judged_ = 0;
  int64_t caught_ = 0;
  int64_t unwritten_ = 0;
};

}  // namespace tensorprobe
