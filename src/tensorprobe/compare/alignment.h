#pragma once

#include <array>
#include <map>
#include <vector>

#include "tensorprobe/compare/mapped_leaves.h"
#include "tensorprobe/compare/renaming.h"

namespace tensorprobe {

struct Alignment {
  std::vector<size_t> golden_of;  // For each target node, or kNone.
  std::vector<size_t> target_of;  // For each golden node, or kNone.

  // For each target node: whether its pair is beyond doubt. Where a module's insides differ, two
  // calls of one operator need not be the same step of the computation.
  std::vector<bool> is_certain;

  Renaming target_paths;
  Renaming golden_paths;
  MappedRows mapped;

  // For the target, and for the golden run: where it has a product and the addition of a bias for
  // one call of the other's. Both have that call as their counterpart, and it has the product.
  std::array<std::map<size_t, size_t>, 2> bias_of;
  std::array<std::map<size_t, size_t>, 2> product_of;

  // Of such two nodes, or else the node itself.
  size_t first_part(size_t side, size_t node) const;
  size_t last_part(size_t side, size_t node) const;
};

// Aligns each module's own records like a text diff. Call counters play no part. In traces that
// are merged from ranks, shapes do not either, since those of shards are not known yet.
Alignment align(const Graph& target, const Graph& golden, const Mappings& mappings,
                bool are_merged = false);

}  // namespace tensorprobe
