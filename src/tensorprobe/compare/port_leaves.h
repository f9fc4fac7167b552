#pragma once

// Pairs the leaves of two records that do the same, but take and return their tensors in another
// order, or under other names.

#include <vector>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// For each leaf of a node that has a counterpart: the golden run's, or nothing. A gradient record's
// follow those of its forward record, which must have been paired.
std::vector<Port> port_counterparts(const StepPair& pair, size_t node);

}  // namespace tensorprobe
