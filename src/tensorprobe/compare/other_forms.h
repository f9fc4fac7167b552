#pragma once

// A port may keep a tensor in another form: a factor transposed, a mask inverted.

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// Such inputs are far apart though the results agree. They are unpaired, and so their gradients and
// updates are too. It is for when the leaves of all but the gradient records are paired.
void unpair_other_forms(StepPair& pair, const Mappings& mappings);

// Whether just one of a pair of modules is a Dense that applies its own activation. `node` may be
// kNone.
bool is_activated_in_one(const StepPair& pair, size_t node);

// Where a port hands its activations from module to module with their axes in another order, as
// with the sequence first, this measures them anew by their statistics, which ignore the order.
void allow_other_axis_order(StepPair& pair);

}  // namespace tensorprobe
