#pragma once

#include "tensorprobe/monitor/leap.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// The rule Spike, on one rank's steps. Each step is begun, given its sizes, and ended.
class Spikes {
 public:
  struct Spike {
    size_t position;  // Of its point in the step.
    std::string predicate;
  };

  explicit Spikes(const Catalog& catalog) : catalog_(catalog) {}

  void begin(const Step& step, double threshold);
  void add(const Point& point, size_t position, double size);
  // Those that begin in this step.
  std::vector<Spike> end(const Step& step);

  // The sizes of a series so far.
  const History& sizes(uint32_t series) const { return states_[series].sizes; }
  void forget_gradients();

 private:
  struct State {
    History sizes;
    bool is_high = false;
    double usual_count = 0;  // Of its elements.
  };
  // The norm of all gradients of a kind together.
  struct Total {
    History sizes;
    double floor = 0;  // The lowest median, which slowly fades.
    bool is_high = false;
  };

  double typical_size(Kind kind) const;
  std::optional<Spike> judge_total(const Step& step, Kind kind, Total& total);

  const Catalog& catalog_;
  std::deque<State> states_;
  std::array<Total, 2> totals_;

  double threshold_ = 0;
  double shrinkage_ = 1;  // How many times smaller than usual this step's batch is.
  std::vector<Spike> leaps_;
  bool is_shaken_ = false;
};

}  // namespace tensorprobe::monitor
