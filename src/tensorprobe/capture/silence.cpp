#include "tensorprobe/capture/silence.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/capture/step_output.h"

namespace tensorprobe {

void Silence::say(const std::string& message) {
  if (said_.insert(message).second) warn(message);
}

void Silence::note_rank(int64_t rank, std::optional<int64_t> known_size) {
  has_selected_step_ = true;
  if (!known_size) return;
  const int64_t world_size = *known_size;
  const auto is_beyond = [&](const auto& range) { return range.second >= world_size; };
  if (rank != 0 || std::ranges::none_of(config_.ranks.ranges, is_beyond)) return;
  say(fmt::format(R"("rank" asks for {}, but this job has only {}{})", config_.ranks.text(),
                  world_size == 1 ? "rank 0" : fmt::format("ranks 0 to {}", world_size - 1),
                  config_.ranks.count_below(world_size) == 0 ? "; nothing will be recorded" : ""));
}

void Silence::note_request(bool has_schedule, bool is_scheduled) {
  has_missed_request_ = has_missed_request_ || (has_schedule && !is_scheduled);
  if (!has_schedule) say(R"("request_id" is ignored: start() was given no scheduled_tokens)");
}

void Silence::note_step_end(int64_t step, int64_t records,
                            const std::vector<std::string>& unmatched, bool missed_token_range) {
  // Later steps may well differ, as those of evaluation do.
  if (std::exchange(has_ended_step_, true)) return;
  const std::string outcome = records == 0 ? "nothing was recorded in" : "in";
  if (missed_token_range) {
    return say(fmt::format("{} step {}: the model was not called often enough to reach token_range",
                           outcome, step));
  }
  for (const std::string& sentence : unmatched) {
    say(fmt::format("{} step {}: {}", outcome, step, sentence));
  }
  if (records > 0 || !unmatched.empty()) return;
  say(fmt::format("{} step {}: {}", outcome, step,
                  config_.level == Level::kDebug
                      ? "level debug records only what save() is given"
                      : fmt::format("no {} that the settings select was called after start()",
                                    config_.level == Level::kL0 ? "module" : "operator")));
}

void Silence::note_exit() {
  if (has_ended_step_ || !last_step_ || config_.dump_enable == false) return;
  if (has_missed_request_) {
    say(fmt::format(R"(nothing was recorded: the request "{}" was never scheduled)",
                    config_.request_id));
  } else if (!has_selected_step_ && !config_.steps.ranges.empty()) {
    say(fmt::format(R"(nothing was recorded: "step" asks for {}, and the last to start was {})",
                    config_.steps.text(), *last_step_));
  }
}

}  // namespace tensorprobe
