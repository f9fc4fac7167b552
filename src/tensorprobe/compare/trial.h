#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tensorprobe/compare/bench.h"

namespace tensorprobe {

// Takes a crew through the steps. Each rank is judged by itself, on whichever worker has it. The
// leader settles the causes from the testimonies. Ranks that have misjudged what they were sent are
// told the truth, and judged again. So the result does not depend on who judges what, or when.
class Trial {
 public:
  // Only the leader's is filled.
  struct Minutes {
    std::vector<Testimony> testimonies;     // The last of each case.
    std::optional<int64_t> unsettled_rank;  // One that would have to be judged yet again.
  };

  Trial(Crew& crew, Bench& bench) : crew_(crew), bench_(bench) {}

  // All workers call it for each step, in order.
  Minutes try_step(std::span<const Case> cases);

  const Causes& causes() const { return causes_; }  // The leader's.

 private:
  void hand_over_pasts(std::span<const Case> cases);

  Crew& crew_;
  Bench& bench_;
  Causes causes_;
  Precedents precedents_;
  std::map<Process, size_t> holders_;  // The worker that has each rank's past.
};

}  // namespace tensorprobe
