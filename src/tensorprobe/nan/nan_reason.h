#pragma once

// Why a call on finite tensors gave NaN or Inf, as far as its record shows.

#include <string>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// Sentences on what was made, why, and from which values.
std::string explain_birth(const Graph& graph, Port result);

// Whether a gradient record's call was made at a point where its slope is infinite.
bool is_at_a_pole(const Graph& graph, size_t node);

}  // namespace tensorprobe
