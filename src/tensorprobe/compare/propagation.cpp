#include "tensorprobe/compare/propagation.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/gradient_conditioning.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

// Seen from one run alone, a result that a fault has wiped out looks like cancellation.
constexpr double kMostUnseenGain = 16;

Invocation invocation(const Node& node, Operands inputs) {
  return {node.family, node.subject, node.leaves, inputs};
}

}  // namespace

std::vector<Operand> operands_of(const Graph& graph, size_t node, const OperandSource& source) {
  std::vector<Operand> found;
  for (const size_t leaf : float_inputs(graph[node])) {
    const std::optional<Operand> operand = source({node, leaf});
    if (operand && operand->count() > 0) found.push_back(*operand);
  }
  return found;
}

Expectation expect_output(const Graph& graph, Port port, const Operand& output,
                          const OperandSource& source, double rounding) {
  const Node& node = graph[port.node];
  const std::vector<Operand> inputs = operands_of(graph, port.node, source);
  if (!node.record->is_gradient) return expect_result(invocation(node, inputs), output, rounding);
  if (node.forward == kNone) return expect_gradient({.incoming = inputs}, output, rounding);

  const Node& forward = graph[node.forward];
  const std::vector<Operand> forward_inputs = operands_of(graph, node.forward, source);
  Differentiation call{.forward = invocation(forward, forward_inputs), .incoming = inputs};
  if (const size_t first = first_result(forward); first != kNone) {
    call.result = source({node.forward, first});
    if (call.result && call.result->count() == 0) call.result.reset();
  }
  if (const Port input = differentiated(graph, port)) {
    const auto found = std::ranges::find(forward_inputs, graph[input].tensor, &Operand::tensor);
    if (found != forward_inputs.end()) call.input = &*found;
  }
  return expect_gradient(call, output, rounding);
}

Expectation expect_total(std::span<const Port> addends, const OperandSource& source) {
  Expectation expected;
  double bound = 0;
  for (const Port port : addends) {
    const std::optional<Operand> addend = source(port);
    if (!addend) continue;
    expected.add(addend->noise.distance, addend->noise.slack);
    expected.natural = std::max(expected.natural, addend->norm);
    expected.worst = std::max(expected.worst, addend->noise.worst);
    bound += addend->noise.distance;
  }
  for (const Port port : addends) {
    if (const std::optional<Operand> addend = source(port); addend && expected.natural > 0) {
      expected.level =
          std::max(expected.level, addend->noise.level * addend->norm / expected.natural);
    }
  }
  expected.allow(1.5 * bound);
  return expected;
}

Noise unmeasured_noise(const Graph& graph, Port port, const Expectation& expected,
                       const OperandSource& source) {
  const TensorInfo& tensor = *graph[port].tensor;
  Noise noise = predicted_noise(expected, {&tensor, norm_of(tensor), {}});
  const Node& node = graph[port.node];
  if (node.record->is_gradient || node.family == Family::kStep) return noise;
  double error = std::max(typical_rounding(tensor), noise.level);
  for (const Operand& input : operands_of(graph, port.node, source)) {
    error = std::max(error, input.error());
  }
  noise.distance = std::min(noise.distance, kMostUnseenGain * error * norm_of(tensor));
  return noise;
}

}  // namespace tensorprobe
