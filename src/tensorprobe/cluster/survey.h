#pragma once

// What a crew's workers can see of a recording, between them.

#include <string>
#include <vector>

#include "tensorprobe/cluster/crew.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe {

using Workers = std::vector<size_t>;  // In ascending order.

struct Survey {
  // What find_layout would give if all of the folders lay on one disk. A location has this
  // worker's own paths where it sees it, and else those of the first worker that does.
  Layout layout;
  // Why there can be no pass: a folder that cannot be listed, or copies of a rank that differ.
  std::vector<std::string> problems;
  // Of the workers that see nothing, for standard error. Their ranks may just be missing.
  std::vector<std::string> warnings;

  std::vector<Workers> audiences;   // The distinct sets of workers that see a location.
  std::vector<size_t> audience_of;  // For each location.

  // Who sees a location of this step, rank and process; nobody if the layout has none such.
  const Workers& seers_of(const Location& location) const;
};

// All workers call it, each with its own path, and all get the same answer but for the paths. If
// none sees a recording, all throw the Error of the leader's find_layout.
Survey survey(Crew& crew, const Path& path);

}  // namespace tensorprobe
