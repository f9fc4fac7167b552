#pragma once

#include <optional>
#include <span>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {

// A tensor of the running call, and its counterpart in a golden one.
struct TensorPair {
  const Leaf* target;
  const TensorInfo* golden;
  Measurement measured;

  // By dtype, shape and checksum.
  bool is_same() const;
  bool is_float() const { return rounding_of(*golden) > 0; }
};

using Leaves = std::span<const Leaf>;

// By slot, or else in order: one run may pass by keyword what the other passes by position. Nothing
// if the two calls take different numbers of tensors.
std::optional<std::vector<TensorPair>> pair_inputs(Leaves target, Leaves golden);

// Those that both calls have.
std::vector<TensorPair> pair_outputs(Leaves target, Leaves golden);

// The first argument that differs, as "kwargs.eps is 0.001, not 1e-05", or nothing. A difference of
// up to `noise`, relative, does not count. Unless `is_strict`, only plain values in common slots
// do.
std::string other_argument(Leaves target, Leaves golden, double noise, bool is_strict);

// The largest relative difference of a floating-point argument.
double argument_error(Leaves target, Leaves golden);

// "output.0 is 0.031 off".
std::string difference_text(const TensorPair& pair);

}  // namespace tensorprobe
