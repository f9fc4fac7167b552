#pragma once

#include <span>

#include "tensorprobe/recording/graph_dump/kernel_graph.h"

namespace tensorprobe::graph_dump {

// Mends the scopes that MindSpore gets wrong. It parses a function once, so its kernels all have
// the scope of the first Cell that called it, and likewise a gradient. The pieces of an expanded
// operator have none. A forward graph comes before its backward graph.
void place_kernels(std::span<KernelGraph* const> graphs);

}  // namespace tensorprobe::graph_dump
