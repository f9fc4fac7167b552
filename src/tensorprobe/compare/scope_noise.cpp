#include "tensorprobe/compare/scope_noise.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/lookalikes.h"
#include "tensorprobe/compare/propagation.h"

namespace tensorprobe {
namespace {

// How much the code between two measured tensors may magnify the noise that it is given, and the
// rounding of its own layers.
constexpr double kUnseenGain = 8;
constexpr double kUnseenRoundingGain = 2.5;
// An engine may round where PyTorch does not, and add up in another order.
constexpr double kOtherKernelSlack = 2;
// For a record that may stand for anything: a scope, a saved value, a module of the user's own.
constexpr double kLayersOfUnknown = 12;

bool is_innermost(const Node& node) {
  const RecordKind kind = node.record->kind;
  return !node.has_children && node.record->phase == Phase::kForward &&
         (kind == RecordKind::kCall || kind == RecordKind::kModule || kind == RecordKind::kSaved);
}

bool is_known_operator(const Node& node) {
  return node.family != Family::kUnknown && node.family != Family::kCollective &&
         !float_inputs(node).empty();
}

double layers_in(const Node& node) {
  if (!is_innermost(node) || first_result(node) == kNone) return 0;
  if (!is_known_operator(node)) return node.family == Family::kMove ? 0 : kLayersOfUnknown;
  return node.family == Family::kMove ? 0 : 1;
}

}  // namespace

ScopeNoise::ScopeNoise(const Graph& reference, const Precision& precision)
    : graph_(reference), precision_(precision) {
  double layers = 0;
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Node& node = graph_[index];
    layers_.push_back(layers += layers_in(node));
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = graph_[port];
      if (!leaf.is_output || leaf.tensor == nullptr || node.record->phase != Phase::kForward)
        continue;
      if (const uint64_t figures = figures_of(leaf.tensor)) makers_.try_emplace(figures, port);
      if (multiplies_matrices(node.family))
        hidden_rounding_ = std::max(hidden_rounding_, precision.of_result(graph_, port));
    }
  }
}

// The first record that has it as a result. Nothing for what no record made.
Port ScopeNoise::maker_of(Port tensor) const {
  const auto found = makers_.find(figures_of(graph_[tensor].tensor));
  if (found != makers_.end() && found->second.node <= tensor.node) return found->second;
  return graph_[tensor].is_output ? tensor : Port{};
}

ScopeNoise::Forecast ScopeNoise::of_activation(Port tensor, double size, double level,
                                               double rounding) {
  if (rounding > 0) rounding = std::max({rounding, precision_.coarsest(), hidden_rounding_});
  const Port maker = maker_of(tensor);
  const size_t end = maker ? maker.node : tensor.node;
  const double layers = layers_[end] - (reached_ == kNone ? 0 : layers_[reached_]);
  const double gathered = rounding * std::sqrt(std::max(layers, 2.0));

  Forecast forecast;
  if (maker && is_innermost(graph_[maker.node]) && is_known_operator(graph_[maker.node])) {
    forecast.knows_inputs = true;
    const OperandSource source = [&](Port port) {
      const TensorInfo& input = *graph_[port].tensor;
      Operand operand{&input, norm_of(input), {}};
      if (const auto known = measured_.find(figures_of(&input)); known != measured_.end()) {
        operand.noise = known->second;
      } else if (!parameter_name(graph_[port.node], graph_[port]).empty()) {
        operand.noise = {rounding * operand.norm};
      } else {
        forecast.knows_inputs = false;
        const double guess = std::hypot(level, gathered);
        operand.noise = {guess * operand.norm, guess, kUnseenRoundingGain};
      }
      return std::optional(operand);
    };
    forecast.expected =
        expect_output(graph_, maker, {graph_[maker].tensor, size, {}}, source, rounding);
    forecast.expected.generous *= kOtherKernelSlack;
  }
  if (forecast.knows_inputs) return forecast;

  Expectation unseen;
  unseen.add(level * size, kUnseenGain);
  unseen.add(gathered * size, kUnseenRoundingGain);
  Expectation& expected = forecast.expected;
  expected.typical = std::max(expected.typical, unseen.typical);
  expected.generous = std::max(expected.generous, unseen.generous);
  expected.is_guess = true;
  return forecast;
}

void ScopeNoise::note(Port tensor, const Noise& noise) {
  if (const uint64_t figures = figures_of(graph_[tensor].tensor)) measured_[figures] = noise;
  if (const Port maker = maker_of(tensor))
    reached_ = reached_ == kNone ? maker.node : std::max(reached_, maker.node);
}

}  // namespace tensorprobe
