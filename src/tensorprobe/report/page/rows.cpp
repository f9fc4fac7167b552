#include "tensorprobe/report/page/rows.h"

#include <algorithm>
#include <numeric>

namespace tensorprobe::page {

Rows::Rows(const StepPair& pair) : target_(pair.target), pair_(&pair) {
  for (size_t index = 0; index < pair.golden.size(); ++index) {
    if (pair.alignment.target_of[index] == kNone) golden_only_.push_back(index);
  }
}

size_t Rows::golden_index(size_t row) const {
  if (pair_ == nullptr) return kNone;
  return is_golden_only(row) ? golden_only_[row - target_.size()] : pair_->alignment.golden_of[row];
}

const Node* Rows::golden(size_t row) const {
  const size_t index = golden_index(row);
  return index == kNone ? nullptr : &pair_->golden[index];
}

size_t Rows::row_of_golden(size_t index) const {
  if (const size_t row = pair_->alignment.target_of[index]; row != kNone) return row;
  const auto found = std::ranges::lower_bound(golden_only_, index);
  return target_.size() + static_cast<size_t>(found - golden_only_.begin());
}

size_t Rows::row_beside(size_t row, size_t index) const {
  if (index >= graph(row).size()) return kNone;
  return is_golden_only(row) ? row_of_golden(index) : index;
}

std::vector<size_t> Rows::in_order() const {
  std::vector<size_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  if (golden_only_.empty()) return order;
  // A row of the target has an odd key, and those that follow it the next even one.
  std::vector<size_t> keys(size());
  for (size_t row = 0; row < target_.size(); ++row) keys[row] = 2 * row + 1;
  size_t key = 0;
  size_t row = target_.size();
  for (const size_t counterpart : pair_->alignment.target_of) {
    if (counterpart == kNone) {
      keys[row++] = key;
    } else {
      key = 2 * counterpart + 2;
    }
  }
  std::ranges::stable_sort(order, {}, [&](size_t of) { return keys[of]; });
  return order;
}

}  // namespace tensorprobe::page
