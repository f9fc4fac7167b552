#pragma once

#include <array>
#include <string>
#include <vector>

#include "tensorprobe/recording/layout.h"

namespace tensorprobe {

struct LocationPair {
  Location target;
  Location golden;
  // Where the layouts differ: all ranks of the step in each run, of which those are the first.
  std::array<std::vector<Location>, 2> merged;

  bool is_merged() const { return !merged[0].empty(); }
};

struct Pairing {
  std::vector<LocationPair> pairs;         // By step, then rank.
  std::vector<std::string> missing_ranks;  // Of steps that both runs have.
  std::vector<int64_t> target_only_steps;
  std::vector<int64_t> golden_only_steps;
  Extent extent = Extent::kRank;  // The wider of the two paths'.
  bool is_by_position = false;
};

// Keeps only these steps and ranks. None means all. Returns a problem for each that is not there.
std::vector<std::string> narrow(Layout& layout, const std::vector<int64_t>& steps,
                                const std::vector<int64_t>& ranks, const Path& path);

// Steps and ranks pair by number. But two step folders, or two rank folders, that the user has
// picked out pair with each other whatever their numbers are. As many ranks
// on each side, with no number in common, pair in order.
Pairing pair_locations(const Layout& target, const Layout& golden);

}  // namespace tensorprobe
