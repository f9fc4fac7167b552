#include "tensorprobe/compare/loss_scale.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/nan_reason.h"
#include "tensorprobe/compare/non_finite.h"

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

}  // namespace

LossScale::LossScale(const Graph& graph) : graph_(graph) {
  size_t first_pass = kNone;  // The first record of a backward pass.
  bool sees_the_loss = false;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const Record& record = *node.record;
    is_unscaled_ = is_unscaled_ || node.subject.ends_with("_non_finite_check_and_unscale_");
    is_narrow_ = is_narrow_ || record.autocast.ends_with(":float16");
    if (record.is_gradient && first_pass == kNone) first_pass = index;
    for (const Leaf& leaf : node.leaves) {
      if (leaf.tensor == nullptr) continue;
      is_narrow_ = is_narrow_ || has_small_range(*leaf.tensor);
      if (!record.is_gradient || element_count(leaf.tensor->shape) != 1) continue;
      sees_the_loss = sees_the_loss || index == first_pass;
      // The scale is the first thing that a pass multiplies by.
      if (index == first_pass || (!sees_the_loss && !leaf.is_output)) {
        scale_ = std::max(scale_, largest_magnitude(*leaf.tensor));
      }
    }
  }
  if (first_pass == kNone || sees_the_loss) return;
  for (const size_t leaf : float_inputs(graph[first_pass])) {
    const TensorInfo& gradient = *graph[first_pass].leaves[leaf].tensor;
    const bool has_overflowed = has_small_range(gradient) && non_finite_of(gradient).has_inf;
    scale_ = std::max({scale_, largest_magnitude(gradient), has_overflowed ? kLeastScale : 0});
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
