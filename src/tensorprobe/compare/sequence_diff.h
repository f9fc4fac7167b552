#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace tensorprobe {

using Matches = std::vector<std::pair<size_t, size_t>>;

// The positions of a common subsequence, in order. It is a longest one unless the two differ in
// more than about a thousand places; past that, time stays linear and the result is only a good
// one.
Matches common_subsequence(std::span<const uint64_t> a, std::span<const uint64_t> b);

// Several diffs, each of which fills the gaps that the one before has left.
struct Rounds {
  using Items = std::span<const size_t>;

  size_t count;
  // Side 0 is the first list, and 1 the second.
  std::function<uint64_t(size_t side, size_t item, size_t round)> key;
  std::function<void(size_t, size_t)> on_match;
  // For what is left on both sides, between two matches.
  std::function<void(Items, Items)> on_gap = [](Items /*a*/, Items /*b*/) {};
};

void match_in_rounds(Rounds::Items a, Rounds::Items b, const Rounds& rounds, size_t round = 0);

}  // namespace tensorprobe
