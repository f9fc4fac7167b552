#pragma once

// The golden run has figures only of the whole tensor. These are the clues that they still give to
// which shard, or which addend, is wrong.

#include <set>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

enum class Certainty : uint8_t { kUnknown, kLikely, kSure };

struct Suspicion {
  std::set<int64_t> ranks;  // Never empty.
  Certainty certainty;
};

// `suspects` are the ranks that may be to blame for the difference at `port`.
// A weight that is gathered before its use spoils the results of all ranks alike.
Suspicion weigh_clues(const StepPair& pair, Port port, const std::set<int64_t>& suspects,
                      bool is_gathered);

}  // namespace tensorprobe::merge
