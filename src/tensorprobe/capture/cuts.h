#pragma once

// The parts of tensors that "slice" and "request_id" ask for.

#include <span>

#include "tensorprobe/capture/config.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

struct Cut {
  size_t axis;
  int64_t start;
  int64_t length;
};

// Appends the cuts that narrow a tensor of this shape, in order, and narrows the shape. Bounds mean
// what they do in Python.
void add_cuts(std::span<const Slice> slices, Shape& shape, std::vector<Cut>& cuts);

// The requests of a batch, in order, with the number of tokens of each.
using ScheduledTokens = std::vector<std::pair<std::string, int64_t>>;

// The rows of one request, unless it has none.
std::optional<Slice> rows_of_request(const ScheduledTokens& scheduled, std::string_view request);

}  // namespace tensorprobe
