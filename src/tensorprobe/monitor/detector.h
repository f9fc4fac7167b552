#pragma once

#include "tensorprobe/monitor/anomaly.h"
#include "tensorprobe/monitor/spikes.h"

namespace tensorprobe::monitor {

// Applies the rules to one rank's steps, in order. An anomaly is reported once, however long it
// lasts. Its memory does not grow with the steps.
class Detector {
 public:
  Detector(const Catalog& catalog, int64_t pipeline_stage)
      : catalog_(catalog), pipeline_stage_(pipeline_stage) {}

  // In order. Those of a patient rule began in an earlier step.
  std::vector<Anomaly> judge(const Step& step, const Rules& rules);

 private:
  // Steps in a row in which something is amiss.
  struct Spell {
    int64_t steps = 0;
    int64_t first_step = 0;
    int64_t last_step = 0;
    int64_t position = 0;
    int32_t micro_step = kWholeStep;
  };
  struct State {
    double best_size = 0;
    double best_share = 0;  // Of the largest size of its kind in the same step.
    bool is_non_finite = false;
    bool is_over_limit = false;
    bool has_lived = false;  // It has had a gradient, or has moved.
    Spell faint;
    double faint_size = 0;  // When that began.
    Spell idle;
    std::array<double, 2> averages{-1, -1};  // Of the norm and of the mean's magnitude.
  };
  struct Sight;

  void report(const Sight& sight, Rule rule, std::string message, const Spell* since = nullptr);
  static bool lasts(Spell& spell, bool is_amiss, const Sight& sight, int64_t patience);

  bool check_finite(const Sight& sight);
  void check_overflows(const Step& step, const Rules& rules, std::vector<Anomaly> excused);
  bool check_vanishing(const Sight& sight, double size, double largest);
  void report_spikes(const Step& step, const Rules& rules);
  bool may_rest(const Sight& sight) const;
  void check_stall(const Sight& sight);
  void check_turbulence(const Sight& sight);
  void check_limit(const Sight& sight);
  void check_sizes(const Sight& sight, double largest);

  const Catalog& catalog_;
  int64_t pipeline_stage_;
  std::deque<State> states_;
  std::vector<Anomaly> found_;
  Spikes spikes_{catalog_};
  int64_t skipped_steps_ = 0;    // In a row.
  int64_t excess_of_skips_ = 0;  // Over the steps that were taken since the first.
  std::vector<Anomaly> first_overflows_;
};

}  // namespace tensorprobe::monitor
