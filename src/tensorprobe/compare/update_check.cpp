#include "tensorprobe/compare/update_check.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/noise/conditioning.h"

namespace tensorprobe {
namespace {

// An optimizer that divides by a gradient's own size gives a full step to an element that is only
// noise. Noise of relative size e turns about a share e of the elements around.
constexpr double kTurnGain = 1.15;
constexpr double kMargin = 3;
// Of an optimizer that may do anything, and of a parameter whose gradient may be noise in parts,
// only the step's length survives.
constexpr double kOpaqueGain = 25;
constexpr double kMostNoiseForLength = 0.05;
constexpr double kMostLengthRatio = 3;

enum class Optimizer : uint8_t { kLinear, kElementwise, kOpaque };

Optimizer sort_of(const Record& update) {
  const auto is_named = [&](std::string_view part) { return update.op.find(part) != std::string::npos; };
  if (is_named("SGD") && !is_named("Sign")) return Optimizer::kLinear;
  const std::array<std::string_view, 5> elementwise{"Adam", "Adagrad", "Adadelta", "RMSprop", "Lion"};
  return std::ranges::any_of(elementwise, is_named) ? Optimizer::kElementwise : Optimizer::kOpaque;
}

// The share of a step that the few elements make up which may turn around by chance.
double chance_turns(const Node& update, double size, double noise) {
  const auto rate = std::ranges::find(update.leaves, "kwargs.lr", &Leaf::slot);
  const Number* number = rate != update.leaves.end() && rate->argument != nullptr
                             ? (*rate->argument)["value"].number()
                             : nullptr;
  const double count = count_of(*update.leaves[0].tensor);
  const double moved = number != nullptr ? std::pow(size / to_double(*number), 2) : count;
  const double turns = std::min(2.0, std::sqrt(1e3 * noise * count));
  return 2 * std::sqrt(turns / std::clamp(moved, 1.0, count));
}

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
    if (std::abs(t - g) > std::min(kDriftMargin * noise, 0.02) * std::abs(g)) return true;
  }
  return false;
}

}  // namespace

std::set<std::string> find_patchy_parameters(const Graph& graph) {
  std::set<std::string> patchy;
  std::vector<std::vector<std::string>> vectors(graph.size());  // That each result is made with.
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const size_t result = first_result(node);
    if (node.record->phase != Phase::kForward || node.has_children || result == kNone) continue;
    const bool passes_on = node.family == Family::kMove || node.family == Family::kSum;
    for (const size_t leaf : float_inputs(node)) {
      const TensorInfo& input = *node.leaves[leaf].tensor;
      const std::string name = parameter_name(node, node.leaves[leaf]);
      if (!name.empty() && input.shape.size() <= 1) vectors[index].push_back(name);
      const Port from = node.producers[leaf];
      if (!from || !passes_on) continue;
      const std::vector<std::string>& earlier = vectors[from.node];
      if (count_of(*node.leaves[result].tensor) < count_of(input)) {
        patchy.insert(earlier.begin(), earlier.end());
      } else if (node.family == Family::kMove) {
        vectors[index].insert(vectors[index].end(), earlier.begin(), earlier.end());
      }
    }
    // Without calls, nothing is known of what becomes of a module's result.
    if (node.family == Family::kUnknown || graph.trace().level == "L0") {
      patchy.insert(vectors[index].begin(), vectors[index].end());
    }
  }
  return patchy;
}

std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node, const History& history,
                                        double gradient_noise, bool is_patchy) {
  const Record& target = *pair.target[node].record;
  const Record& golden = *pair.golden_node(node)->record;
  if (target.update.empty() || golden.update.empty()) return std::nullopt;
  UpdateCheck check{sketch_norm(target.update), sketch_norm(golden.update)};
  const double size = std::max(check.target_size, check.golden_size);
  if (size == 0) return check;
  check.error = sketch_distance(target.update, golden.update) / size;

  // The optimizer's state is made of the earlier gradients, and cannot be much noisier than they.
  double noise = std::max(gradient_noise,
                          history.worst_gradient_error(std::string(pair.target[node].subject)));
  double rounding = 0;  // Of the parameter, as a share of the change.
  bool inputs_differ = false;
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Measurement& measured = pair.cell(port).measurement;
    if (!measured.is_known()) continue;
    const Leaf& leaf = pair.leaf(port);
    const double unit =
        std::max(typical_rounding(*leaf.tensor), typical_rounding(*pair.golden_leaf(port)->tensor));
    if (leaf.is_output) {
      rounding = unit * (unit < kWideRounding ? 0.25 : 1.5) * measured.size / size;
      continue;
    }
    inputs_differ = inputs_differ || measured.differs;
    const bool is_state = leaf.slot.starts_with("kwargs.state.");
    const bool is_gradient = is_parameter_gradient(pair.target[node], leaf);
    if (is_state) check.state_error = std::max(check.state_error, measured.error());
    if (is_gradient) check.gradient_error = measured.error();
    const bool is_explained = is_gradient || (is_state && history.has_unseen_past());
    noise = std::max({noise, unit, is_explained ? measured.error() : 0});
  }
  const Optimizer optimizer = std::max(sort_of(target), sort_of(golden));
  check.expected = optimizer == Optimizer::kLinear ? 2 * noise : kTurnGain * std::sqrt(noise);
  check.allowed = kMargin * std::hypot(check.expected, rounding);
  if (optimizer == Optimizer::kOpaque) {
    check.allowed *= kOpaqueGain;
  } else if (optimizer == Optimizer::kElementwise && inputs_differ) {
    const double turns = is_patchy ? 2 : chance_turns(pair.target[node], size, noise);
    check.allowed = std::hypot(check.allowed, turns);
  }
  const bool has_wrong_length =
      std::min(check.target_size, check.golden_size) * kMostLengthRatio < size;
  if (has_wrong_length && noise < kMostNoiseForLength) {
    check.allowed = std::min(check.allowed, std::max(0.5, kMargin * rounding));
  }
  check.has_other_options =
      target.op == golden.op && has_other_options(pair, node, history.ambient(Phase::kOptimizer));
  if (check.has_other_options) check.allowed = 0;
  return check;
}

}  // namespace tensorprobe
