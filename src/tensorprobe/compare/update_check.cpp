#include "tensorprobe/compare/update_check.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

// An optimizer that divides by a gradient's own size gives a full step to an element that is only
// noise, so a share of the elements may go any way. The step's length survives that.
constexpr double kAdaptiveGain = 25;
constexpr double kMostNoiseForLength = 0.05;
constexpr double kMostLengthRatio = 3;

bool is_linear(const Record& update) { return update.op.find("SGD") != std::string::npos; }

// Whether an option differs that changes the update, by more than one derived from tensors might.
bool has_other_options(const StepPair& pair, size_t node, double noise) {
  constexpr std::array<std::string_view, 6> kWithoutEffect{
      "kwargs.foreach",        "kwargs.fused",      "kwargs.capturable",
      "kwargs.differentiable", "kwargs.initial_lr", "kwargs.state"};
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Leaf& leaf = pair.leaf(port);
    const auto covers = [&](std::string_view slot) { return leaf.slot.starts_with(slot); };
    if (leaf.argument == nullptr || !pair.cell(port).measurement.differs ||
        std::ranges::any_of(kWithoutEffect, covers)) {
      continue;
    }
    const Json& target = (*leaf.argument)["value"];
    const Json& golden = (*pair.golden_leaf(port)->argument)["value"];
    if (target.boolean() != nullptr && golden.boolean() != nullptr) return true;
    if (target.number() == nullptr || golden.number() == nullptr) continue;
    const double t = to_double(*target.number());
    const double g = to_double(*golden.number());
    if (std::abs(t - g) > std::min(kTolerance * noise, 0.02) * std::abs(g)) return true;
  }
  return false;
}

}  // namespace

std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node, const History& history) {
  const Record& target = *pair.target[node].record;
  const Record& golden = *pair.golden_node(node)->record;
  if (target.update.empty() || golden.update.empty()) return std::nullopt;
  UpdateCheck check{sketch_norm(target.update), sketch_norm(golden.update)};
  const double size = std::max(check.target_size, check.golden_size);
  if (size == 0) return check;
  check.error = sketch_distance(target.update, golden.update) / size;

  // The optimizer's state is made of the earlier gradients, and cannot be much noisier than they.
  double noise = history.worst_gradient_error(std::string(pair.target[node].subject));
  double rounding = 0;  // Of the parameter, as a share of the change.
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Measurement& measured = pair.cell(port).measurement;
    if (!measured.is_known()) continue;
    const Leaf& leaf = pair.leaf(port);
    const double unit =
        std::max(rounding_of(*leaf.tensor), rounding_of(*pair.golden_leaf(port)->tensor));
    if (leaf.is_output) {
      rounding = unit / kTolerance * measured.size / size;
      continue;
    }
    const bool is_state = leaf.slot.starts_with("kwargs.state.");
    if (is_state) check.state_error = std::max(check.state_error, measured.error());
    if (is_parameter_gradient(pair.target[node], leaf)) check.gradient_error = measured.error();
    const bool is_explained = !is_state || history.has_unseen_past();
    noise = std::max({noise, unit, is_explained ? measured.error() : 0});
  }
  const bool is_adaptive = !is_linear(target) || !is_linear(golden);
  const double expected = is_adaptive ? kAdaptiveGain * std::sqrt(noise) : 4 * noise;
  check.allowed = kTolerance * std::max(expected, rounding);
  const bool has_wrong_length =
      std::min(check.target_size, check.golden_size) * kMostLengthRatio < size;
  if (has_wrong_length && noise < kMostNoiseForLength) {
    check.allowed = std::min(check.allowed, std::max(0.5, kTolerance * rounding));
  }
  if (target.op == golden.op && has_other_options(pair, node, history.ambient(Phase::kOptimizer)))
    check.allowed = 0;
  return check;
}

}  // namespace tensorprobe
