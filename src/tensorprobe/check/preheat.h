#pragma once

// Learns how far one operator's results in one dtype may move, from sampled calls that are also
// held against the CPU.

#include <cstdint>
#include <vector>

namespace tensorprobe {

class Preheat {
 public:
  Preheat(int64_t steps, int64_t most_samples) : steps_(steps), most_samples_(most_samples) {}

  // Counts a call of the `step`th checked step, and says whether it is to be a sample.
  bool takes_sample(int64_t step);
  void add_sample(double change, bool agrees_with_cpu);
  double limit() const { return limit_; }

 private:
  void end_step();

  int64_t steps_;
  int64_t most_samples_;
  double limit_ = 1.05;
  bool is_frozen_ = false;
  int64_t step_ = 0;
  int64_t calls_ = 0;
  int64_t calls_per_step_ = 0;
  std::vector<double> agreeing_;
  std::vector<double> disagreeing_;
};

}  // namespace tensorprobe
