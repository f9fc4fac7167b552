#pragma once

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// A layer that routes tokens, as a mixture of experts does, numbers them within its share of the
// batch, and may loop over just the experts that this share needs. This unpairs what thereby
// depends on how the batch is cut. The layer's result and its weights stay.
void unpair_routing(StepPair& pair);

}  // namespace tensorprobe::merge
