#pragma once

// What the values say about weights whose names did not.

#include "tensorprobe/checkpoint/outcome.h"

namespace tensorprobe::checkpoint {

// Joins outcomes that have one side each into pairs that are marked as renamed. A weight that has
// also changed follows the rest of its module, or the same weight of other layers.
void pair_by_value(Outcomes& outcomes);

// Makes kTied those with one side that are a second name for a weight that has a partner, and marks
// the findings that repeat another for that reason.
void find_tied(Outcomes& outcomes);

// Makes kMisplaced the changed weights that hold the values of another golden weight.
void find_misplaced(Outcomes& outcomes, const Weights& goldens);

}  // namespace tensorprobe::checkpoint
