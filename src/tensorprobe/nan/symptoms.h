#pragma once

#include "tensorprobe/nan/taint_flow.h"

namespace tensorprobe {

// The taints of a step that are where they do harm. One that a later call removes does none, and
// neither does one that a step with a sound loss only logs.
std::vector<Symptom> find_symptoms(const Graph& graph, const TaintFlow& flow, const Taints& taints);

// Whether the leaf is a result of a root module, or a gradient that it passes back.
bool leaves_model(const Node& node, const Leaf& leaf);

}  // namespace tensorprobe
