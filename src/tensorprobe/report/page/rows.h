#pragma once

#include <vector>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe::page {

// The lines that a page has for one step of one rank. The first are the target's records, each with
// its counterpart. Those that only the golden run has follow.
class Rows {
 public:
  explicit Rows(const Graph& graph) : target_(graph) {}
  explicit Rows(const StepPair& pair);

  const StepPair* pair() const { return pair_; }  // Null for a recording on its own.
  const Graph& target() const { return target_; }
  size_t size() const { return target_.size() + golden_only_.size(); }
  const std::vector<size_t>& golden_only() const { return golden_only_; }

  bool is_golden_only(size_t row) const { return row >= target_.size(); }
  size_t golden_index(size_t row) const;  // Or kNone.
  const Node* golden(size_t row) const;
  size_t row_of_golden(size_t index) const;

  // The target's, or else the golden run's.
  const Graph& graph(size_t row) const { return is_golden_only(row) ? pair_->golden : target_; }
  size_t index(size_t row) const { return is_golden_only(row) ? golden_index(row) : row; }
  const Node& operator[](size_t row) const { return graph(row)[index(row)]; }

  // The row of another node of the graph that `row` is of. kNone if that has no such node.
  size_t row_beside(size_t row, size_t index) const;

  // In the order of execution. A golden-only row follows the one that it follows in its run.
  std::vector<size_t> in_order() const;

 private:
  const Graph& target_;
  const StepPair* pair_ = nullptr;
  std::vector<size_t> golden_only_;
};

}  // namespace tensorprobe::page
