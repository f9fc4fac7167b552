#pragma once

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::merge {

// Inside a parallel layer, such as an embedding that masks the other ranks' words, a tensor need be
// no piece of the single process's. Where the layer's result agrees, this unpairs those that do
// not.
void unpair_intermediates(StepPair& pair);

}  // namespace tensorprobe::merge
