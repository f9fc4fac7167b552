#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensorprobe/cluster/crew.h"
#include "tensorprobe/compare/criteria.h"
#include "tensorprobe/compare/pairing.h"

namespace tensorprobe {

// Tells one rank from another, and from a process beside it.
using Process = std::pair<int64_t, int>;

// One step of one rank that is to be judged.
struct Case {
  LocationPair places;
  // The good run beside the golden one, in the latest step up to this one that both have.
  std::optional<LocationPair> good;
  bool is_good_of_this_step = false;
  size_t worker = 0;

  Process process() const { return {places.target.rank, places.target.extra_process}; }
};

// All that is read for a pair: of the target, and of the golden run.
std::array<std::vector<const Location*>, 2> locations_of(const LocationPair& places);

// What there is to compare, and who does it. It is the same on all workers, but for the paths.
struct Docket {
  std::optional<Pairing> pairing;       // None if a run has nothing to compare.
  std::vector<Case> cases;              // By step, then rank.
  std::set<int64_t> ranks;              // That either run has.
  std::vector<std::string> unreadable;  // What is missing, or out of every worker's reach.
};

Docket draw_up_docket(Crew& crew, const Path& target, const Path& golden, const Criteria& criteria);

}  // namespace tensorprobe
