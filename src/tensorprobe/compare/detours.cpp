#include "tensorprobe/compare/detours.h"

#include <algorithm>

#include "tensorprobe/compare/conditioning.h"
#include "tensorprobe/compare/measurement.h"

namespace tensorprobe {
namespace {

// Gains do not depend on the noise, but for those of flips, which a detour notes apart.
constexpr double kAnyNoise = 1e-3;

std::vector<Operand> plain_operands(const Node& node) {
  std::vector<Operand> operands;
  for (const size_t index : float_inputs(node)) {
    operands.push_back({node.leaves[index].tensor, kAnyNoise, 0});
  }
  return operands;
}

double gain_of(const Graph& graph, const Node& node, size_t output) {
  const TensorInfo& result = *node.leaves[output].tensor;
  const std::vector<Operand> inputs = plain_operands(node);
  if (node.forward == kNone) return expect_result(node.family, inputs, result, kAnyNoise).gain;
  const Node& forward = graph[node.forward];
  const std::vector<Operand> forward_inputs = plain_operands(forward);
  const size_t first = first_result(forward);
  const ForwardCall call{forward_inputs, first == kNone ? nullptr : forward.leaves[first].tensor,
                         kAnyNoise, false};
  return expect_gradient(node.family, call, inputs, differentiated_input(graph, node, output), result,
                         kAnyNoise)
      .gain;
}

void extend(Detour& detour, const Detour& earlier) {
  detour.rounding = std::max(detour.rounding, earlier.rounding);
  detour.gain = std::max(detour.gain, earlier.gain);
  detour.may_flip = detour.may_flip || earlier.may_flip;
}

}  // namespace

std::vector<Detour> find_detours(const Graph& graph, const std::vector<size_t>& counterparts) {
  std::vector<Detour> detours(graph.size());
  for (size_t index = 0; index < graph.size(); ++index) {
    if (counterparts[index] != kNone) continue;
    const Node& node = graph[index];
    Detour& detour = detours[index];
    detour.may_flip = node.family == (node.record->is_gradient ? Family::kKinked : Family::kStep);
    for (size_t at = 0; at < node.leaves.size(); ++at) {
      const Leaf& leaf = node.leaves[at];
      if (leaf.tensor == nullptr) continue;
      if (node.producers[at]) extend(detour, detours[node.producers[at].node]);
      const double rounding = rounding_of(*leaf.tensor);
      detour.rounding = std::max(detour.rounding, rounding);
      // A result that is zero, such as an unused gradient, has no error to pass on.
      if (leaf.is_output && rounding > 0 && norm_of(*leaf.tensor) > 0) {
        detour.gain = std::max(detour.gain, gain_of(graph, node, at));
      }
    }
  }
  return detours;
}

}  // namespace tensorprobe
