#pragma once

#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// No recording says whether the ranks hold copies, shards or addends of a tensor. For each pair of
// leaves this takes the way that fits the other run, and rewrites the merged tensors. Weights and
// what an optimizer is given get no such freedom, so a reduction that is missing shows there.
void fit_pieces(StepPair& pair, MergedPair& merged);

}  // namespace tensorprobe::merge
