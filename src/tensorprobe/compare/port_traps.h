#pragma once

// What commonly goes wrong in a port, for findings whose records do not show the reason.

#include <string_view>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// A sentence, after a space, on the default in which MindSpore's layer or optimizer departs from
// PyTorch's. Empty if there is none, or if the records are of one framework.
std::string_view other_default(const Node& target, const Node& golden);

// Whether two matrices that differ have the same elements, as far as their statistics show.
bool seems_transposed(const TensorInfo& target, const TensorInfo& golden);

}  // namespace tensorprobe
