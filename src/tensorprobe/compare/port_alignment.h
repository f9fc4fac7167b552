#pragma once

// Aligns the records of code that was written twice, as in a port. Neither the source text nor the
// operators' names agree, so it goes by what each call computes, and by the values that it is
// given.

#include <span>

#include "tensorprobe/compare/alignment.h"

namespace tensorprobe {

// For the calls and module records of one module and phase. A product and the addition of its bias
// both pair with the one call that does the same.
void align_port(const Graph& target, const Graph& golden, std::span<const size_t> targets,
                std::span<const size_t> goldens, Alignment& alignment);

// Each framework takes the gradients in its own order, so they pair as their forward records have.
// Returns false, and does nothing, if some are not of a forward record that could be aligned.
bool align_by_forward(const Graph& target, const Graph& golden, std::span<const size_t> targets,
                      std::span<const size_t> goldens, Alignment& alignment);

}  // namespace tensorprobe
