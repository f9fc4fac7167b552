#pragma once

#include <string>
#include <vector>

#include "tensorprobe/report/leaf_cells.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe {

// Keeps runs of a CSV's cells that will come again: a tensor is in the rows of all who use it, and
// an option in those of every update. Spelling them is most of what the table costs.
class RepeatedCells {
 public:
  CsvRows& rows() { return rows_; }

  // `write` adds cells that depend only on what the two sides say of their leaves, but the names.
  template <typename Write>
  void of_leaves(const Side& target, const Side& golden, Write write) {
    if (target.leaf == nullptr || golden.leaf == nullptr) return write();
    const uint64_t hash = hash_of(*target.leaf, *golden.leaf);
    leaves_.resize(kRemembered);
    Leaves& known = leaves_[hash % kRemembered];
    if (known.hash != hash || !is_alike(known.target, *target.leaf) ||
        !is_alike(known.golden, *golden.leaf)) {
      known.hash = hash;
      known.target = target.leaf;
      known.golden = golden.leaf;
      return keep(known.cells, write);
    }
    rows_.repeat(known.cells);
  }

  // `write` adds cells that are the same in all rows of the node.
  template <typename Write>
  void of_node(const Node& node, Write write) {
    if (std::exchange(node_, &node) != &node) return keep(node_cells_, write);
    rows_.repeat(node_cells_);
  }

 private:
  static constexpr size_t kRemembered = 4096;

  struct Leaves {
    uint64_t hash = 0;
    const Leaf* target = nullptr;
    const Leaf* golden = nullptr;
    std::string cells;
  };

  static uint64_t hash_of(const Leaf& target, const Leaf& golden);
  static bool is_alike(const Leaf* known, const Leaf& leaf);

  template <typename Write>
  void keep(std::string& cells, Write write) {
    const size_t start = rows_.bytes().size();
    write();
    cells = rows_.bytes().substr(start);
  }

  CsvRows rows_;
  std::vector<Leaves> leaves_;
  const Node* node_ = nullptr;
  std::string node_cells_;
};

}  // namespace tensorprobe
