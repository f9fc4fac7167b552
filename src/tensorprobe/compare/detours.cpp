#include "tensorprobe/compare/detours.h"

#include <algorithm>

#include "tensorprobe/compare/finite_masks.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {

GoldenDetours::GoldenDetours(const StepPair& pair, const Precision& precision, OperandSource judged)
    : pair_(pair), precision_(precision), judged_(std::move(judged)), sums_(pair.golden) {}

std::vector<Port> GoldenDetours::origins(Port tensor) const {
  if (const Port producer = pair_.golden[tensor.node].producers[tensor.leaf]) return {producer};
  const std::span<const Port> addends = sums_.addends(tensor);
  return {addends.begin(), addends.end()};
}

std::vector<Port> GoldenDetours::needs(Port tensor) const {
  std::vector<Port> found = origins(tensor);
  if (!found.empty() || !pair_.golden[tensor].is_output) return found;
  for (const size_t node : {tensor.node, pair_.golden[tensor.node].forward}) {
    if (node == kNone) continue;
    for (const size_t leaf : float_inputs(pair_.golden[node])) found.push_back({node, leaf});
    const size_t result = first_result(pair_.golden[node]);
    if (node != tensor.node && result != kNone) found.push_back({node, result});
  }
  return found;
}

std::optional<Operand> GoldenDetours::measured(Port tensor) const {
  const Port port = pair_.target_port(tensor);
  std::optional<Operand> operand = port ? judged_(port) : std::nullopt;
  if (operand) operand->tensor = pair_.golden[tensor].tensor;
  return operand;
}

OperandSource GoldenDetours::estimates() const {
  return [this](Port port) {
    const Operand& operand = estimates_.at(port);
    return std::optional(pair_.has_mindspore() && !pair_.golden[port].is_output
                             ? past_mask(pair_.golden[port.node], operand, precision_.coarsest())
                             : operand);
  };
}

Operand GoldenDetours::predict(Port tensor) const {
  const Leaf& leaf = pair_.golden[tensor];
  Operand operand{leaf.tensor, norm_of(*leaf.tensor), {}};
  const std::vector<Port> from = origins(tensor);
  if (from.size() == 1) {
    operand.noise = estimates_.at(from[0]).noise;
  } else if (!from.empty()) {
    operand.noise = predicted_noise(expect_total(from, estimates()), operand);
  } else if (leaf.is_output) {
    const Expectation expected = expect_output(pair_.golden, tensor, operand, estimates(),
                                               precision_.of_result(pair_.golden, tensor));
    operand.noise = unmeasured_noise(pair_.golden, tensor, expected, estimates());
  } else {
    // A weight or a constant, which the target may hold in its coarsest dtype.
    operand.noise.distance = precision_.coarsest() * operand.norm;
  }
  return operand;
}

// Without recursion: a detour may be a whole model.
void GoldenDetours::estimate(Port tensor) {
  std::vector<Port> open{tensor};
  while (!open.empty()) {
    const Port port = open.back();
    const size_t depth = open.size();
    if (!estimates_.contains(port)) {
      if (const std::optional<Operand> known = measured(port)) {
        estimates_.emplace(port, *known);
      } else {
        std::ranges::copy_if(needs(port), std::back_inserter(open),
                             [&](Port need) { return !estimates_.contains(need); });
        if (open.size() == depth) estimates_.emplace(port, predict(port));
      }
    }
    if (open.size() == depth) open.pop_back();
  }
}

std::optional<Expectation> GoldenDetours::expect(Port tensor) {
  const std::vector<Port> from = origins(tensor);
  if (!pair_.golden[tensor.node].producers[tensor.leaf] && !sums_.adds_up(tensor))
    return std::nullopt;
  for (const Port port : from) estimate(port);
  return expect_total(from, estimates());
}

}  // namespace tensorprobe
