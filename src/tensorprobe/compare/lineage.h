#pragma once

#include <algorithm>
#include <vector>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/noise/expectation.h"

namespace tensorprobe {

// The roughness of the error that follows from a flipped choice, and from a fault.
inline constexpr double kFlipRoughness = 1.5;
inline constexpr double kFaultRoughness = 8;

// What the judge knows about a tensor from the calls that led to it.
struct Lineage {
  Noise noise;
  // Not all of its error is rounding. Such an error may sit in a few places, where a later call
  // can magnify it far more than it would noise. This is the slack for that.
  double roughness = 1;
  size_t cause = kNone;     // The finding that it follows from.
  size_t suspect = kNone;   // It follows from a difference that may yet prove harmless.
  bool is_flipped = false;  // It follows from a discrete choice that noise has changed.
  bool is_garbage = false;  // It holds uninitialised memory.

  bool is_tainted() const { return cause != kNone; }

  // All but the noise, which depends on what is computed.
  void merge(const Lineage& other) {
    roughness = std::max(roughness, other.roughness);
    cause = std::min(cause, other.cause);
    suspect = std::min(suspect, other.suspect);
    is_flipped = is_flipped || other.is_flipped;
    is_garbage = is_garbage || other.is_garbage;
  }
};

// For each leaf of each target node that the judge has come to.
using Lineages = std::vector<std::vector<Lineage>>;

}  // namespace tensorprobe
