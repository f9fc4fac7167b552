#pragma once

// Writes woven calls down as one trace, which every reader of traces can take.

#include <unordered_set>

#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/merge/weave.h"

namespace tensorprobe::merge {

// The calls that a run makes, each by its operator and its settings.
using Repertoire = std::unordered_set<uint64_t>;
Repertoire repertoire_of(const Grid& grid);

// Where the ranks' calls differ, the trace has that of the fewest ranks, or else one that is not in
// the other run's repertoire. Its tensors are made by plain_recipe(), and belong to `merged`.
Trace merged_trace(const Grid& grid, const std::vector<WovenCall>& calls, const Repertoire& other,
                   MergedStep& merged);

}  // namespace tensorprobe::merge
