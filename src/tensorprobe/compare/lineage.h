#pragma once

#include <algorithm>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

// What the judge knows about a tensor from the calls that led to it.
struct Lineage {
  // The relative noise on the way here. It may be more than the tensor's own error shows: that of a
  // scalar can be small by luck, and a few huge values can hide the error of all the others.
  double noise = 0;
  bool is_tainted = false;  // It follows from a finding.
  bool is_flipped = false;  // It follows from a discrete choice that noise has changed.
  bool is_garbage = false;  // It holds uninitialised memory.
  size_t suspect = kNone;   // It follows from a difference that may yet prove harmless.

  void merge(const Lineage& other) {
    noise = std::max(noise, other.noise);
    is_tainted = is_tainted || other.is_tainted;
    is_flipped = is_flipped || other.is_flipped;
    is_garbage = is_garbage || other.is_garbage;
    suspect = std::min(suspect, other.suspect);
  }
};

}  // namespace tensorprobe
