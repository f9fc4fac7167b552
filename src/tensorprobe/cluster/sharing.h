#pragma once

// Gives each rank to one worker. A rank stays with it through all steps, since what is known of
// one step is needed for the next.

#include <map>
#include <span>
#include <utility>

#include "tensorprobe/cluster/survey.h"

namespace tensorprobe {

// One step of a rank, and the workers that could judge it.
struct Chore {
  const Location* location;
  const Workers* able;
};

class Shares {
 public:
  // A rank goes to a worker that can judge the most of its steps, and of those to the one with the
  // fewest ranks. All workers come to the same shares.
  Shares(const Crew& crew, std::span<const Chore> chores);
  // For a command that reads one recording.
  Shares(const Crew& crew, const Survey& survey);

  // The location must be of a rank that has a chore.
  size_t worker_of(const Location& location) const;

 private:
  std::map<std::pair<int64_t, int>, size_t> workers_;
};

// For work that can pass from one worker to another between steps: the rank's worker, or else one
// that sees this step of it. A job may have been restarted with its ranks on other nodes.
size_t reader_of(const Location& location, const Survey& survey, const Shares& shares);

}  // namespace tensorprobe
