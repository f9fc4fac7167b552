#include "tensorprobe/compare/update_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/noise/conditioning.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

// An optimizer that divides by a gradient's own size gives a full step to an element that is only
// noise. Noise of relative size e turns about a share e of the elements around.
constexpr double kTurnGain = 1.15;
constexpr double kMargin = 3;
constexpr double kLinearSlack = 1.5;
constexpr double kScaledSlack = 2;
constexpr double kMostInParts = 0.6;
constexpr double kDepartureMargin = 4;
constexpr double kLeastDeparture = 2e-5;
// Near its epsilon, such an optimizer magnifies even the noise of float32 this far.
constexpr double kLeastScaledError = 2e-3;
// Of an optimizer that may do anything, and of a parameter whose gradient may be noise in parts,
// only the step's length survives.
constexpr double kOpaqueGain = 100;
constexpr double kMostNoiseForLength = 0.05;
constexpr double kMostLengthRatio = 3;

enum class Optimizer : uint8_t { kLinear, kElementwise, kOpaque };

Optimizer sort_of(const Record& update) {
  const auto is_named = [&](std::string_view part) {
    return update.op.find(part) != std::string::npos || optimizer_name(update.op) == part;
  };
  if (is_named("SGD") && !is_named("Sign")) return Optimizer::kLinear;
  const std::array<std::string_view, 5> elementwise{"Adam", "Adagrad", "Adadelta", "RMSprop",
                                                    "Lion"};
  return std::ranges::any_of(elementwise, is_named) ? Optimizer::kElementwise : Optimizer::kOpaque;
}

const TensorInfo* tensor_at(const Node& node, std::string_view slot) {
  const auto found = std::ranges::find(node.leaves, slot, &Leaf::slot);
  return found == node.leaves.end() ? nullptr : found->tensor;
}

std::optional<double> number_at(const Node& node, std::string_view slot) {
  return Invocation{.leaves = node.leaves}.number({slot});
}

// The noise in the step of an optimizer that scales each element by the size of its gradients.
class ScaledStep {
 public:
  ScaledStep(const Node& update, double noise) : update_(update), noise_(noise) {
    const TensorInfo* squares = tensor_at(update, "kwargs.state.exp_avg_sq");
    const TensorInfo* steps = tensor_at(update, "kwargs.state.step");
    if (squares == nullptr || steps == nullptr || !squares->min || !squares->mean) return;
    // An element that has never had a gradient still has its first step to take.
    has_newcomers_ = to_double(*squares->min) <= 0;
    if (has_newcomers_) return;
    gradients_ = std::min(peak_of(*steps) + 1, kRememberedGradients);
    // Gradients that were far smaller than this one do not count.
    if (const TensorInfo* gradient = tensor_at(update, "input.1");
        gradient && rms_of(*gradient) > 0) {
      const double decay = number_at(update, "kwargs.betas.1").value_or(0.999);
      const double past = to_double(*squares->mean) / (1 - decay) / std::pow(rms_of(*gradient), 2);
      gradients_ = std::min(gradients_, 1 + 4 * past);
    }
    unevenness_ = rms_of(*squares) / to_double(*squares->mean);
    faintest_ = std::sqrt(to_double(*squares->min) / to_double(*squares->mean));
  }

  // A first step has just the gradient's sign. Later ones move smoothly with it.
  double typical() const {
    const double turned = kTurnGain * std::sqrt(noise_);
    const double smooth = std::pow(unevenness_, 0.3) * (0.75 + 2.8 / (gradients_ * gradients_));
    return gradients_ < 2 ? turned : std::min(turned, noise_ * smooth);
  }

  // The more a few elements dominate the gradient, the less its error says of the others.
  double slack() const {
    const TensorInfo* gradient = tensor_at(update_, "input.1");
    const double peakedness = gradient != nullptr ? Operand{gradient, 0, {}}.peakedness() : 1;
    const double tail = gradients_ < 2 ? (has_newcomers_ ? 1.3 : 1) : gradients_ < 3 ? 1.8 : 1.5;
    return std::pow(peakedness, 0.25) * std::sqrt(std::max(1.0, unevenness_ / 3)) * tail;
  }

  // If some elements' gradients may be far fainter than the rest, or only noise.
  double in_faint_parts() const {
    return gradients_ < 2 || faintest_ == 0 ? 2 : std::min(2.0, noise_ / faintest_);
  }

  // What a few elements may do whose gradients have all been near zero by chance.
  double by_chance(double size) const {
    const std::optional<double> rate = number_at(update_, "kwargs.lr");
    const double moved = rate ? std::pow(size / *rate, 2) : count();
    const double turns = gradients_ < 2 ? std::min(2.0, 30 * std::sqrt(noise_ * count())) : 1;
    // No element's gradients are fainter than those of the steps before show.
    const double nearest_zero = std::max(std::pow(kRarity / count(), 1 / gradients_) / unevenness_,
                                         faintest_ / (2 * kMargin * slack()));
    return std::min(2 * std::sqrt(turns), noise_ / nearest_zero) /
           std::sqrt(std::clamp(moved, 1.0, count()));
  }

  // Two turned elements are equally far off, and may cancel in one bucket of a sketch.
  double hidden_distance(double size) const {
    if (gradients_ >= 2 || noise_ * count() < kLikelyTurns) return 0;
    return 2 * std::numbers::sqrt2 *
           number_at(update_, "kwargs.lr").value_or(size / std::sqrt(count()));
  }

 private:
  static constexpr double kLikelyTurns = 0.3;
  static constexpr double kRememberedGradients = 10;
  static constexpr double kRarity = 1e-6;

  double count() const { return count_of(*update_.leaves[0].tensor); }

  const Node& update_;
  double noise_;
  double gradients_ = 1;  // How many each element's step is made of.
  double unevenness_ = 1;
  double faintest_ = 0;  // The smallest element's gradients, beside the usual ones.
  bool has_newcomers_ = false;
};

// How far one run's update is from the one that its optimizer's new state implies.
std::optional<double> departure(const Node& update) {
  const TensorInfo* implied = tensor_at(update, "output.1");
  if (implied == nullptr || implied->sketch.empty() || !implied->positions.empty())
    return std::nullopt;
  return sketch_distance(update.record->update, implied->sketch);
}

// One run departs from its state, where the other shows that there is no need to.
void check_departure(const StepPair& pair, size_t node, double rounding, UpdateCheck& check) {
  const std::optional<double> target = departure(pair.target[node]);
  const std::optional<double> golden = departure(*pair.golden_node(node));
  if (!target || !golden) return;
  const double size = std::max(check.target_size, check.golden_size);
  const auto [less, more] = std::minmax(*target, *golden);
  const double most = kDepartureMargin * std::max({less / size, rounding / 2, kLeastDeparture});
  if (more / size <= most || check.error < most / 2) return;
  check.departure = (*target > *golden ? more : -more) / size;
  check.allowed = std::min(check.allowed, most / 2);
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

// MindSpore's nn.Adam adds eps before it corrects the bias, so at first eps counts up to 30 times
// as much as elsewhere. That acts on the faintest gradients as noise of its size would.
double noise_of_epsilon(const Node& target, const Node& golden) {
  const auto is_early = [](const Node& update) {
    return update.record->op.starts_with("mindspore.nn.") &&
           optimizer_name(update.record->op) == "Adam";
  };
  const TensorInfo* gradient = tensor_at(target, "input.1");
  if (is_early(target) == is_early(golden) || gradient == nullptr || rms_of(*gradient) == 0)
    return 0;
  const double decay = number_at(target, "kwargs.betas.1").value_or(0.999);
  const double eps = number_at(target, "kwargs.eps").value_or(0) / std::sqrt(1 - decay);
  return std::min(1.0, eps / rms_of(*gradient));
}

struct Conditions {
  double noise;
  double rounding;
  bool inputs_differ;
  bool is_patchy;
};

void set_limit(const StepPair& pair, size_t node, const Conditions& conditions,
               UpdateCheck& check) {
  const auto [noise, rounding, inputs_differ, is_patchy] = conditions;
  const Record& target = *pair.target[node].record;
  const Record& golden = *pair.golden_node(node)->record;
  const double size = std::max(check.target_size, check.golden_size);
  const Optimizer optimizer = std::max(sort_of(target), sort_of(golden));
  const ScaledStep scaled(pair.target[node], noise);
  const bool is_linear = optimizer == Optimizer::kLinear;
  check.expected = is_linear ? 2 * noise : scaled.typical();
  check.allowed = kMargin * std::hypot(check.expected * (is_linear ? kLinearSlack
                                                                   : kScaledSlack * scaled.slack()),
                                       rounding);
  if (optimizer == Optimizer::kOpaque) {
    check.allowed = std::max(check.allowed, kOpaqueGain * std::sqrt(noise));
  } else if (!is_linear && inputs_differ) {
    // A matrix too may have columns that cancel. Where the state is there to check against, wide
    // room for that costs little.
    const double most_in_parts = is_patchy ? 2 : departure(pair.target[node]) ? kMostInParts : 0;
    check.allowed = std::hypot(check.allowed, std::min(scaled.in_faint_parts(), most_in_parts),
                               scaled.by_chance(size));
    check.allowed = std::max(check.allowed, kLeastScaledError);
    check.hidden_distance = scaled.hidden_distance(size);
  }
  const bool keeps_length = optimizer == Optimizer::kElementwise && !is_patchy;
  const double most_ratio = keeps_length ? 1.5 + 2 * check.expected : kMostLengthRatio;
  const bool has_wrong_length = std::min(check.target_size, check.golden_size) * most_ratio < size;
  if (has_wrong_length && noise < kMostNoiseForLength) {
    check.allowed = std::min(check.allowed, std::max(1 - 1 / most_ratio, kMargin * rounding));
  }
}

}  // namespace

std::set<std::string> find_patchy_parameters(const Graph& graph) {
  std::set<std::string> patchy;
  const bool centres_channels = std::ranges::any_of(graph.nodes(), [](const Node& node) {
    if (node.family != Family::kNormalization) return false;
    const std::string name = plain_name(node.subject);
    return name == "batchnorm" || name == "instancenorm";
  });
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
    if (node.family == Family::kUnknown || graph.trace().level == "L0" || centres_channels) {
      patchy.insert(vectors[index].begin(), vectors[index].end());
    }
  }
  return patchy;
}

bool is_same_optimizer(const Node& target, const Node& golden) {
  return target.is_mindspore || golden.is_mindspore
             ? optimizer_name(target.record->op) == optimizer_name(golden.record->op)
             : target.record->op == golden.record->op;
}

std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node, const History& history,
                                        double gradient_noise, bool is_patchy) {
  const Record& target = *pair.target[node].record;
  const Record& golden = *pair.golden_node(node)->record;
  if (target.update.empty() || golden.update.empty()) return std::nullopt;
  // Sketches by different indices have nothing in common.
  const TensorInfo* before = tensor_at(pair.target[node], "input.0");
  const TensorInfo* golden_before = tensor_at(*pair.golden_node(node), "input.0");
  if (before != nullptr && golden_before != nullptr &&
      before->placement != golden_before->placement) {
    return std::nullopt;
  }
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
    const Leaf& leaf = pair.leaf(port);
    if (!measured.is_known() || leaf.slot == "output.1") continue;
    const double unit =
        std::max(typical_rounding(*leaf.tensor), typical_rounding(*pair.golden_leaf(port)->tensor));
    if (leaf.is_output) {
      rounding =
          std::hypot(unit * (unit < kWideRounding ? 0.25 : 1.5) * measured.size / size, 2 * unit);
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
  noise = std::max(noise, noise_of_epsilon(pair.target[node], *pair.golden_node(node)));
  set_limit(pair, node, {noise, rounding, inputs_differ, is_patchy}, check);
  check_departure(pair, node, rounding, check);
  check.has_other_options = is_same_optimizer(pair.target[node], *pair.golden_node(node)) &&
                            has_other_options(pair, node, history.ambient(Phase::kOptimizer));
  if (check.has_other_options) check.allowed = 0;
  return check;
}

}  // namespace tensorprobe
