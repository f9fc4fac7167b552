#include "tensorprobe/capture/live/live_check.h"

#include <fmt/format.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Later ones are only listed in dump.json.
constexpr int64_t kMostPrinted = 20;

// The others show tensors that no call of theirs made.
bool may_be_caught(RecordKind kind) {
  return kind != RecordKind::kInputs && kind != RecordKind::kOutputs &&
         kind != RecordKind::kBuffers;
}

}  // namespace

int64_t LiveCheck::limit() const {
  return config_.checks_overflow() ? config_.overflow_nums : config_.diff_nums;
}

bool LiveCheck::ends_recording() const {
  return config_.has_live_check() && config_.task != Task::kNanCheck && is_spent();
}

void LiveCheck::begin_step(int64_t step, int64_t rank) {
  if (!config_.has_live_check() || !output_.is_open()) return;
  step_ = step;
  rank_ = rank;
  has_run_ = true;
  overflows_.begin_step();
  is_on_ = config_.checks_overflow() || differences_.begin_step(config_, step, rank, output_);
}

void LiveCheck::pause() {
  saturation_.restore();
  for (const Catch& caught : differences_.settle()) announce(caught);
}

int64_t LiveCheck::end_step() {
  if (!std::exchange(is_on_, false)) return 0;
  pause();
  differences_.end_step();
  holdings_.clear();
  return std::exchange(unwritten_, 0);
}

void LiveCheck::sum_up() {
  if (!std::exchange(has_run_, false) || !config_.has_live_check()) return;
  const std::string count = caught_ == 0 ? "no call" : counted(caught_, "call");
  warn(config_.checks_overflow() ? fmt::format("rank {}: {} caught {} among {}", rank_,
                                               task_name(config_.task), count, judged_)
                                 : fmt::format("rank {}: bench_path caught {}; it {}", rank_, count,
                                               differences_.coverage()));
}

void LiveCheck::abandon() {
  has_run_ = false;
  saturation_ = {};
  differences_.end_step();
}

void LiveCheck::enter(Call& call) {
  if (ends_recording()) {
    // A run that was compared is recorded to the end of its step, so that `compare` can read it.
    if (config_.checks_overflow()) call.is_selected = call.wants_gradient = false;
    return;
  }
  call.serial = ++serial_;
  call.is_checked = call.is_selected;
  call.holds_values =
      call.is_checked && !call.saves_tensors && !is_spent() && may_be_caught(call.record.kind);
  if (!saturation_.is_on()) return;
  if (call.is_checked) {
    saturation_.enter(call);
  } else {
    saturation_.restore();
  }
}

void LiveCheck::leave(Call& call) {
  if (saturation_.is_on()) saturation_.leave(call);
}

LiveCheck::Fate LiveCheck::judge(Call& call) {
  const std::vector<Holdings::Tensor> tensors = holdings_.release(call);
  bool is_kept = false;
  try {
    is_kept = is_on_ && !ends_recording() && is_worth_keeping(call);
    const std::vector<std::string> lost =
        is_kept ? save_held(call.record, tensors, output_) : std::vector<std::string>();
    if (!lost.empty()) {
      output_.report(
          fmt::format("could not save {} of {}: there was no room, or it was overwritten "
                      R"(unseen; name the record in "tensor_list" to save it as it comes)",
                      fmt::join(lost, ", "), call.record.name));
    }
  } catch (const std::exception& error) {
    output_.add_gap(fmt::format("could not check a call: {}", error.what()));
  }
  if (is_kept) return Fate::kKept;
  if (call.saves_tensors || config_.task != Task::kOverflowCheck) return Fate::kWritten;
  ++unwritten_;
  return Fate::kDropped;
}

bool LiveCheck::is_worth_keeping(Call& call) {
  if (!may_be_caught(call.record.kind)) return false;
  ++judged_;
  if (config_.checks_overflow()) {
    const std::optional<Catch> caught = overflows_.judge(call);
    if (config_.task == Task::kNanCheck) call.record.is_nan = caught.has_value();
    return caught && announce(*caught);
  }
  const DifferenceWatch::Verdict verdict = differences_.judge(call);
  bool is_caught = false;
  for (const Catch& caught : verdict.catches) {
    is_caught = (announce(caught) && caught.name == call.record.name) || is_caught;
  }
  return is_caught || (verdict.is_in_doubt && !is_spent());
}

bool LiveCheck::announce(const Catch& caught) {
  if (is_spent()) return false;
  const std::string source = short_location(output_.source_of(caught.stack));
  output_.add_catch(Json::Object{{"name", caught.name},
                                 {"kind", caught.kind},
                                 {"source", source.empty() ? Json() : Json(source)},
                                 {"message", caught.message}});
  if (++caught_ > kMostPrinted) return true;
  warn(fmt::format("step {}, rank {}: {}{} {}. Its tensors are in {}", step_, rank_, caught.name,
                   source.empty() ? "" : " at " + source, caught.message,
                   (output_.folder() / kTensorFolder).string()));
  if (caught_ == kMostPrinted && !is_spent()) {
    warn(R"(further calls are not printed; dump.json lists them under "caught")");
  }
  return true;
}

}  // namespace tensorprobe
