#pragma once

#include <optional>
#include <set>
#include <string>

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// Counts what has been compared, and says where that is too little for a pass.
class Tally {
 public:
  Tally(Comparison& comparison, const Criteria& criteria);

  void add(const StepPair& pair);

  // Adds the problems and notes that only the whole comparison shows.
  void conclude();

  bool is_all_identical() const { return is_all_identical_; }

 private:
  struct Results {
    int64_t all = 0;
    int64_t unchecked = 0;
  };

  bool add_leaf(const StepPair& pair, Port port);
  void weigh_common_part(const StepPair& pair, int64_t compared, int64_t results);
  void weigh_unchecked();

  Comparison& result_;
  const Criteria& criteria_;
  std::set<std::string> idle_patterns_;
  std::set<std::string> missing_parts_;
  Results forward_results_;
  Results backward_results_;  // With the updates.
  int64_t unproved_ = 0;      // Pairs of tensors that agree, but have no checksum to prove it.
  int64_t ignored_ = 0;
  bool is_all_identical_ = true;
  std::optional<int64_t> last_clear_step_;
  bool was_fed_apart_ = false;
  bool has_unmatched_optimizer_ = false;
  bool has_nan_ = false;
  bool has_underflow_ = false;
};

}  // namespace tensorprobe
