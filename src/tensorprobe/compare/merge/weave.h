#pragma once

// Finds the records of a job's ranks that are one call of the whole model, and puts those calls
// into the order in which a single process would make them.

#include "tensorprobe/compare/merge/folding.h"
#include "tensorprobe/compare/merge/segments.h"

namespace tensorprobe::merge {

struct Member {
  const RankStep* step;
  size_t node;

  const Node& operator*() const { return step->graph()[node]; }
  const Node* operator->() const { return &**this; }
};

// Records that are the same call on each peer, in each pass of a group.
struct Strand {
  const Segment* segment;
  std::vector<Member> members;  // The peers of the first pass, then those of the next.
  size_t peers;
  bool is_partial = false;
};

struct WovenCall {
  // A module that spans several segments has a strand in each. Its inputs are those of the first,
  // and its outputs those of the last.
  std::vector<Strand> strands;
  size_t group;
};

std::vector<WovenCall> weave(const Grid& grid, const Folding& folding,
                             const std::vector<Segment>& segments);

// In the whole model.
std::string module_of(const Strand& strand);

}  // namespace tensorprobe::merge
