#pragma once

// Tells the model from whatever else was saved with it.

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// Takes keys such as "state_dict", and what PyTorch's wrappers add, out of the names, and sorts
// them. The state of optimizers, schedulers and generators is left out unless `keeps_all`.
void find_model(Checkpoint& checkpoint, bool keeps_all);

// Whether it is a mask or a table that models work out, and only some versions of them save.
bool is_derived(const Weight& weight);

}  // namespace tensorprobe::checkpoint
