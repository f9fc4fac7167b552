#pragma once

// Where the values of a tensor do not matter, so that uninitialised memory is no difference.

#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// For each node: whether it is a view that is only ever written into, as an out= argument, or
// handles the bytes of a pickled object, which may hold a path or a time.
std::vector<bool> find_meaningless(const Graph& graph);

// Whether an output is a kernel's workspace, which it may leave unwritten.
bool is_scratch(const Node& node, const Leaf& leaf);

// Whether the call computes with this input, and does not just overwrite it or pass it on.
bool reads_values(const Node& node, const Leaf& input);

// Whether an input may be just the memory that a call fills. msprobe does not record where that
// came from.
bool is_overwritten(const Node& node, const Leaf& input);

}  // namespace tensorprobe
