#pragma once

#include <span>

#include "tensorprobe/recording/graph_dump/kernel_graph.h"

namespace tensorprobe::graph_dump {

// Mends the scopes that MindSpore gets wrong. It gives a gradient the scope of the first Cell that
// had such a gradient, and the pieces of an expanded operator none. A forward graph comes before
// its backward graph.
void place_kernels(std::span<KernelGraph* const> graphs);

}  // namespace tensorprobe::graph_dump
