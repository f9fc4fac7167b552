#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensorprobe/compare/claims.h"
#include "tensorprobe/compare/deliveries.h"
#include "tensorprobe/compare/tally.h"

namespace tensorprobe {

// The little that is kept of one rank's step once it has been judged.
struct Testimony {
  int64_t step = 0;
  int64_t rank = 0;
  bool was_read = false;  // If not, the count's remarks say why, and there is nothing else.
  bool was_briefed = false;
  bool was_recalled = false;  // From an earlier run's work.
  std::string level;          // The target's, as is the next.
  int64_t world_size = 0;
  size_t records = 0;  // Of both runs.
  size_t findings = 0;
  std::vector<Stop> stops;
  std::map<size_t, Claim> claims;
  Count count;
  std::vector<Remark> caveats;  // They are told as long as nothing has been found.
};

}  // namespace tensorprobe
