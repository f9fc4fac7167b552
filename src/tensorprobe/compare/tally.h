#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// A note or a problem. Of those with one topic, only the first is told.
struct Remark {
  std::string topic;  // Empty for one that is always told.
  std::string text;
  bool is_problem = false;
};

// What has been compared in one step of one rank.
struct Count {
  struct Results {
    int64_t all = 0;
    int64_t unchecked = 0;
  };

  Coverage coverage;
  Results forward;
  Results backward;      // With the updates.
  int64_t unproved = 0;  // Pairs of tensors that agree, but have no checksum to prove it.
  int64_t ignored = 0;
  bool is_identical = true;
  std::vector<std::string> patterns;  // Those of the user's that match something.
  std::vector<Remark> remarks;
};

// `count` has only what could not be read so far.
void count_pair(const StepPair& pair, const Criteria& criteria, Count& count);

// Adds up what has been compared, and says where that is too little for a pass.
class Tally {
 public:
  Tally(Comparison& comparison, const Criteria& criteria);

  // In the order of the steps and ranks.
  void add(const Count& count, int64_t step);
  void add(const std::vector<Remark>& remarks);

  // Adds the problems and notes that only the whole comparison shows.
  void conclude();

  bool is_all_identical() const { return is_all_identical_; }

 private:
  void weigh_unchecked();

  Comparison& result_;
  const Criteria& criteria_;
  std::set<std::string> idle_patterns_;
  std::set<std::string> topics_;
  Count::Results forward_results_;
  Count::Results backward_results_;
  int64_t unproved_ = 0;
  int64_t ignored_ = 0;
  bool is_all_identical_ = true;
  std::optional<int64_t> last_clear_step_;
};

}  // namespace tensorprobe
