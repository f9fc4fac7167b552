#include "tensorprobe/check/preheat.h"

#include <algorithm>

namespace tensorprobe {

bool Preheat::takes_sample(int64_t step) {
  if (step != step_) end_step();
  step_ = step;
  const int64_t call = calls_++;
  if (step >= steps_ || is_frozen_ || calls_per_step_ == 0) return false;
  // Each step samples the next calls.
  const int64_t samples = std::min((calls_per_step_ + steps_ - 1) / steps_, most_samples_);
  const int64_t first = (step - 1) * samples % calls_per_step_;
  return call < calls_per_step_ && (call - first + calls_per_step_) % calls_per_step_ < samples;
}

void Preheat::add_sample(double change, bool agrees_with_cpu) {
  (agrees_with_cpu ? agreeing_ : disagreeing_).push_back(change);
}

void Preheat::end_step() {
  if (calls_per_step_ == 0) calls_per_step_ = calls_;
  calls_ = 0;
  const double sound = agreeing_.empty() ? 0 : std::ranges::max(agreeing_);
  if (disagreeing_.empty()) {
    if (!agreeing_.empty()) limit_ *= sound > limit_ ? 2 : 0.5;
  } else if (const double faulty = std::ranges::min(disagreeing_); faulty > sound) {
    limit_ = std::min(limit_, (faulty + sound) / 2);
    is_frozen_ = true;
  }
  agreeing_.clear();
  disagreeing_.clear();
}

}  // namespace tensorprobe
