#pragma once

// Compares runs of different parallel layouts: the ranks of each become one trace, as a single
// process would have recorded it. docs/layouts.md has the method.

#include <memory>

#include "tensorprobe/compare/criteria.h"
#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/pairing.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// Without `has_steps`, all are under step 0.
std::map<int64_t, std::vector<Location>> ranks_by_step(const Layout& layout, bool has_steps = true);

// Whether the user says so, or the first rank of each run shows it.
bool have_other_layouts(const Layout& target, const Layout& golden, const Criteria& criteria);

// One pair for each step, with all of its ranks.
Pairing pair_steps(const Layout& target, const Layout& golden);

// Throws if a rank is missing or unreadable, or the ranks cannot be merged.
std::unique_ptr<StepPair> load_merged(const LocationPair& places, const Criteria& criteria,
                                      const StepPair::Progress& progress);

// One step of a run by itself.
Graph merge_ranks(const std::vector<Location>& ranks, const ParallelSizes& sizes,
                  MergedStep& merged);

// What the user should know of how a step was merged.
std::string merging_note(const MergedPair& merged);

}  // namespace tensorprobe::merge
