#include "tensorprobe/compare/detours.h"

#include <algorithm>

#include "tensorprobe/noise/conditioning.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

// Gains do not depend on the noise, but for those of flips, which a detour notes apart.
constexpr double kAnyNoise = 1e-3;
// Seen from one run alone, a result that a fault has wiped out looks like cancellation.
constexpr double kMostGain = 16;

Operand operand(const Leaf& leaf) { return {leaf.tensor, norm_of(*leaf.tensor), kAnyNoise}; }

std::vector<Operand> operands(const Node& node) {
  std::vector<Operand> found;
  for (const size_t index : float_inputs(node)) found.push_back(operand(node.leaves[index]));
  return found;
}

double gain_of(const Graph& graph, Port output) {
  const Node& node = graph[output.node];
  const Operand result = operand(graph[output]);
  if (node.forward == kNone)
    return expect_result(node.family, operands(node), result, kAnyNoise).gain;
  const Node& forward = graph[node.forward];
  const std::vector<Operand> forward_inputs = operands(forward);
  ForwardCall call{forward_inputs};
  if (first_result(forward) != kNone) call.result = operand(forward.leaves[first_result(forward)]);
  if (const Port input = differentiated(graph, output)) call.input = operand(graph[input]);
  return expect_gradient(node.family, call, operands(node), result, kAnyNoise).gain;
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
      if (leaf.is_output && rounding > 0) {
        detour.gain = std::max(detour.gain, std::min(gain_of(graph, {index, at}), kMostGain));
      }
    }
  }
  return detours;
}

}  // namespace tensorprobe
