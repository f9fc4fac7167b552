#include "tensorprobe/nan/loss_scale.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/nan/nan_reason.h"
#include "tensorprobe/nan/non_finite.h"

namespace tensorprobe {
namespace {

// An unscaled loss has the gradient 1, and passes back about that much or less.
constexpr double kLeastScale = 16;
// Only this much takes ordinary gradients out of the range of float32 or bfloat16.
constexpr double kHugeScale = 0x1p100;

bool has_small_range(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return dtype && !traits(*dtype).is_exact() &&
         (*dtype == DType::kFloat16 || traits(*dtype).size == 1);
}

double largest_magnitude(const TensorInfo& tensor) {
  if (!has_values(tensor)) return 0;
  const double peak = std::max(std::abs(to_double(*tensor.min)), std::abs(to_double(*tensor.max)));
  return std::isfinite(peak) ? peak : tensor.kept_norm;
}

// The largest of a gradient record's single numbers, or 0.
double largest_number(const Node& node) {
  double largest = 0;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.tensor != nullptr && element_count(leaf.tensor->shape) == 1) {
      largest = std::max(largest, largest_magnitude(*leaf.tensor));
    }
  }
  return largest;
}

double find_scale(const Graph& graph) {
  const auto first = std::ranges::find_if(
      graph.nodes(), [](const Node& node) { return node.record->is_gradient; });
  if (first == graph.nodes().end()) return 1;
  if (const double factor = largest_number(*first); factor > 0) {
    // It is what a pass first multiplies by. A power of two costs no precision; any other factor is
    // a weight of the loss.
    int exponent = 0;
    return first->record->kind != RecordKind::kCall || std::frexp(factor, &exponent) == 0.5 ? factor
                                                                                            : 1;
  }
  for (const Node& node : graph.nodes()) {
    const bool is_of_model = node.record->is_gradient && node.record->parent.empty();
    if (is_of_model && largest_number(node) > 0) return largest_number(node);
  }
  // The loss is not recorded, so only the size of what it passes back tells.
  double scale = 1;
  for (const size_t leaf : float_inputs(*first)) {
    const TensorInfo& gradient = *first->leaves[leaf].tensor;
    const bool has_overflowed = has_small_range(gradient) && non_finite_of(gradient).has_inf;
    scale = std::max({scale, largest_magnitude(gradient), has_overflowed ? kLeastScale : 0});
  }
  return scale;
}

}  // namespace

LossScale::LossScale(const Graph& graph) : graph_(graph), scale_(find_scale(graph)) {
  for (const Node& node : graph.nodes()) {
    is_unscaled_ = is_unscaled_ || node.subject.ends_with("_non_finite_check_and_unscale_");
    is_narrow_ = is_narrow_ || node.record->autocast.ends_with(":float16") ||
                 std::ranges::any_of(node.leaves, [](const Leaf& leaf) {
                   return leaf.tensor != nullptr && has_small_range(*leaf.tensor);
                 });
  }
}

bool LossScale::explains(Port tensor) const {
  const Node& node = graph_[tensor.node];
  if (!is_unscaled_ && scale_ < kLeastScale) return false;
  if (node.record->phase == Phase::kForward) {
    // The product of the loss and the scale.
    return node.is_outside_modules() && node.family == Family::kProduct &&
           std::ranges::any_of(float_inputs(node), [&](size_t leaf) {
             return scale_ >= kLeastScale && largest_magnitude(*node.leaves[leaf].tensor) == scale_;
           });
  }
  return (is_narrow_ || scale_ >= kHugeScale) && !is_at_a_pole(graph_, tensor.node);
}

}  // namespace tensorprobe
