#pragma once

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// A guess at the cell mapping that the runs need, from the order of their modules and the sizes of
// what each holds and returns. It includes what the mappings in use have paired. It is empty unless
// it would pair a good share of the modules anew.
NamePairs draft_cell_mapping(const StepPair& pair);

}  // namespace tensorprobe
