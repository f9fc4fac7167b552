#pragma once

// What msprobe's tables say about one run's leaf.

#include <array>

#include "tensorprobe/compare/graph.h"
#include "tensorprobe/table/cell_sink.h"

namespace tensorprobe {

inline constexpr std::string_view kAbsent = "N/A";

// The dtype of such an argument is spelt otherwise.
bool names_peer(const Leaf& leaf);

// A leaf of one run, or the lack of one.
struct Side {
  const Node* node = nullptr;
  const Leaf* leaf = nullptr;

  const TensorInfo* tensor() const { return leaf != nullptr ? leaf->tensor : nullptr; }

  // Max, min, mean and norm. An argument that is a number stands for all four.
  std::array<std::optional<Number>, 4> statistics() const;
  std::string name() const;
  std::string dtype() const;
  std::string shape() const;
  std::string checksum() const;
  std::string_view requires_grad() const;

  void write_statistics(CellSink& sink) const;
};

}  // namespace tensorprobe
