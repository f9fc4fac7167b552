#pragma once

#include <set>

#include "tensorprobe/capture/config.h"

namespace tensorprobe {

// Tells the user, once, when the settings lead to nothing being recorded, and why.
class Silence {
 public:
  explicit Silence(const Config& config) : config_(config) {}

  void note_step(int64_t step) { last_step_ = step; }
  void note_rank(int64_t rank, std::optional<int64_t> known_size);
  void note_request(bool has_schedule, bool is_scheduled);
  // `unmatched` are sentences about names in the config that matched nothing.
  void note_step_end(int64_t step, int64_t records, const std::vector<std::string>& unmatched,
                     bool missed_token_range);
  void note_exit();
  void forget_steps() { last_step_.reset(); }

 private:
  void say(const std::string& message);

  const Config& config_;
  std::set<std::string> said_;
  std::optional<int64_t> last_step_;
  bool has_selected_step_ = false;
  bool has_ended_step_ = false;
  bool has_missed_request_ = false;
};

}  // namespace tensorprobe
