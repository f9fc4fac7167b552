#include "tensorprobe/compare/tolerance.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/finite_masks.h"
#include "tensorprobe/compare/merge/hidden_noise.h"
#include "tensorprobe/noise/conditioning.h"
#include "tensorprobe/recording/compiled_names.h"

namespace tensorprobe {
namespace {

// For what is predicted, and not measured, on the way through calls of one run alone.
constexpr double kDetourSlack = 1.3;
// For whatever happens between recorded calls, and for whole operators that are not recorded.
constexpr double kUnrecordedSlack = 2.5;
constexpr double kUnrecordedCallsSlack = 8;
// In runs that are all float32, a few elements make all of the difference, and nothing averages.
constexpr double kSparseNoiseSlack = 3;
// A limit above this share of a tensor is not for rounding, but for whole elements that may jump.
constexpr double kMostSparseNoise = 0.1;
constexpr double kLeastSparseSlack = 1.3;
// The root mean square of rounding to float16's smallest step.
constexpr double kFloat16Underflow = 1.7e-8;
constexpr double kForeignRoundings = 10;
constexpr double kMomentum = 0.1;  // Of running statistics.
// How far an optimizer may move an element in one step.
constexpr double kMostStep = 0.01;
// Other data is nearly orthogonal, and must never pass for noise.
constexpr double kMostInputError = 0.5;

constexpr double kLeastRivals = 20;
// This many choices may be close calls however little noise there is.
constexpr double kFewFlips = 4;

// Without calls, or without producers, the way from one record to the next is not known.
bool shows_dataflow(const Trace& trace) { return trace.is_ours && trace.level != "L0"; }

template <typename IsAlone>
Port likely_origin(const Graph& graph, Port tensor, std::span<const Port> addends,
                   IsAlone is_alone) {
  Port found = graph[tensor.node].producers[tensor.leaf];
  if (found) return found;
  const auto weight = [&](Port port) {
    const TensorInfo& addend = *graph[port].tensor;
    return std::pair(addend.nan_count + addend.inf_count, norm_of(addend));
  };
  for (const Port addend : addends) {
    if (is_alone(addend) && (!found || weight(addend) > weight(found))) found = addend;
  }
  return found;
}

void widen(Expectation& expected, const Expectation& other) {
  expected = {std::max(expected.typical, other.typical),
              std::max(expected.generous, other.generous),
              std::max(expected.natural, other.natural), std::max(expected.level, other.level),
              std::max(expected.worst, other.worst)};
}

}  // namespace

Tolerance::Tolerance(const StepPair& pair, const History& history, const Lineages& lineages,
                     const Criteria& criteria)
    : pair_(pair),
      history_(history),
      lineages_(lineages),
      criteria_(criteria),
      precision_(pair),
      sums_(pair.target),
      lookalikes_{Lookalikes(pair.target), Lookalikes(pair.golden)},
      golden_(pair, precision_, [this](Port port) { return judged(port); }),
      source_([this](Port port) { return operand(port); }) {
  find_recomputations();
  if (!pair.are_both_ours()) note_gradient_sizes();
}

void Tolerance::note_gradient_sizes() {
  for (size_t index = 0; index < pair_.target.size(); ++index) {
    const Node& node = pair_.target[index];
    if (!node.record->is_gradient || node.leaves.empty() || node.leaves[0].tensor == nullptr)
      continue;
    for (const int64_t extent : node.leaves[0].tensor->shape) {
      double& most = gradients_by_extent_.try_emplace(extent, index, 0).first->second.second;
      most = std::max(most, norm_of(*node.leaves[0].tensor));
    }
  }
}

// After the backward pass, a vector in msprobe's dump may be a bias's gradient: a sum that can
// cancel to nothing.
double Tolerance::uncancelled_size(Port vector) const {
  const TensorInfo& tensor = *pair_.leaf(vector).tensor;
  if (tensor.shape.size() != 1 || tensor.requires_grad == true) return 0;
  const auto found = gradients_by_extent_.find(tensor.shape[0]);
  return found != gradients_by_extent_.end() && found->second.first < vector.node
             ? found->second.second
             : 0;
}

// A recomputed call stands in for the first one, whose noise has been measured.
void Tolerance::find_recomputations() {
  for (size_t index = 0; index < pair_.target.size(); ++index) {
    const size_t again = pair_.target[index].forward;
    const Node* golden = pair_.golden_node(index);
    if (again == kNone || pair_.golden_node(again) != nullptr || golden == nullptr ||
        golden->forward == kNone) {
      continue;
    }
    const size_t first = pair_.alignment.target_of[golden->forward];
    const auto is_alike = [](const Leaf& a, const Leaf& b) {
      return a.slot == b.slot && (a.tensor == nullptr) == (b.tensor == nullptr);
    };
    if (first < index && pair_.target[again].record->is_recompute &&
        std::ranges::equal(pair_.target[first].leaves, pair_.target[again].leaves, is_alike)) {
      originals_[again] = first;
    }
  }
}

Operand Tolerance::bare(Port port) const {
  const TensorInfo* tensor = pair_.leaf(port).tensor;
  return {tensor, std::max(pair_.cell(port).measurement.size, norm_of(*tensor)), {}};
}

std::optional<Operand> Tolerance::operand(Port port) const {
  const auto original = originals_.find(port.node);
  const Lineage& lineage =
      lineages_[original == originals_.end() ? port.node : original->second][port.leaf];
  if (lineage.is_garbage) return std::nullopt;
  Operand result = bare(port);
  result.noise = lineage.noise;
  result.noise.slack = std::max(result.noise.slack, lineage.roughness);
  // Of a fault that is known, the mask may hide any amount.
  if (!pair_.has_mindspore() || pair_.leaf(port).is_output || lineage.is_tainted()) return result;
  return past_mask(pair_.target[port.node], result,
                   std::max(precision_.coarsest(), ambient(port.node)));
}

std::optional<Operand> Tolerance::judged(Port port) const {
  const bool is_trusted = port.leaf < lineages_[port.node].size() && pair_.cell(port).is_judged &&
                          pair_.cell(port).measurement.is_known() &&
                          lineages_[port.node][port.leaf].suspect == kNone;
  return is_trusted ? operand(port) : std::nullopt;
}

double Tolerance::ambient(size_t node) const {
  return history_.ambient(pair_.target[node].record->phase);
}

double Tolerance::rounding(Port port, bool is_computed) const {
  const auto of = is_computed ? &Precision::of_result : &Precision::of_tensor;
  const double target = (precision_.*of)(pair_.target, port);
  const Leaf* golden = pair_.golden_leaf(port);
  if (golden == nullptr || golden->tensor == nullptr) return target;
  return std::hypot(target, (precision_.*of)(pair_.golden, pair_.golden_port(port)));
}

// A number that was read out of a tensor carries that tensor's noise.
double Tolerance::argument_noise(size_t node) const {
  double noise = 0;
  for (Port port{node, 0}; port.leaf < pair_.cells[node].size(); ++port.leaf) {
    const Leaf* golden = pair_.golden_leaf(port);
    if (golden == nullptr || golden->argument == nullptr || pair_.leaf(port).argument == nullptr) {
      continue;
    }
    const double* t = std::get_if<double>((*pair_.leaf(port).argument)["value"].number());
    const double* g = std::get_if<double>((*golden->argument)["value"].number());
    if (t == nullptr || g == nullptr || *t == *g) continue;
    const double error = std::abs(*t - *g) / std::max(std::abs(*t), std::abs(*g));
    if (error <= kDriftMargin * ambient(node)) noise = std::max(noise, error);
  }
  return noise;
}

bool Tolerance::have_noisy_inputs(size_t node) const {
  return std::ranges::any_of(float_inputs(pair_.target[node]), [&](size_t leaf) {
    const Measurement& measured = pair_.cell({node, leaf}).measurement;
    return measured.differs || !measured.is_known();
  });
}

bool Tolerance::explains_flip(Port result) const {
  const Node& node = pair_.target[result.node];
  if (!have_noisy_inputs(result.node)) return false;
  // A float that is viewed as an integer changes in its last bits everywhere.
  if (node.family == Family::kMove) return true;
  if (pair_.arguments_differ(result.node) && argument_noise(result.node) == 0) return false;
  // An element flips if a rival lies within the noise of it. The more of a row is ranked, the
  // closer the rivals are.
  const Operand choices = bare(result);
  double share = 0;
  for (const Operand& input : operands_of(pair_.target, result.node, source_)) {
    const Shape& shape = input.tensor->shape;
    const double row = shape.empty() ? 1 : static_cast<double>(std::ranges::max(shape));
    const bool is_mask = parse_dtype(choices.tensor->dtype) == DType::kBool;
    const double ranked = is_mask ? 0 : row * std::min(1.0, choices.count() / input.count());
    const double deviation = deviation_of(*input.tensor);
    const double error = deviation > 0 ? input.spread() / deviation : 1;
    share = std::max(share, error * input.noise.slack * std::max(kLeastRivals, 4 * ranked));
  }
  // A sketch cannot count beyond its buckets, but each changed element adds about this much.
  const Measurement& measured = pair_.cell(result).measurement;
  auto changed = static_cast<double>(measured.changed);
  if (measured.method == Method::kSketch && changed > kFewFlips) {
    const double each = std::max(1.0, 2 * std::pow(deviation_of(*choices.tensor), 2));
    changed = std::max(changed, std::pow(measured.distance, 2) / each);
  }
  return changed <= kFewFlips + share * choices.count();
}

Expectation Tolerance::of_result(Port result) const {
  if (is_discrete(result)) return {};
  const Node& node = pair_.target[result.node];
  const Operand tensor = bare(result);
  const double own = criteria_.tolerance(node) ? 0 : rounding(result, true);
  Expectation expected = expect_output(pair_.target, result, tensor, source_, own);
  const bool follows_hidden_noise = merge::hides_noise(pair_, result) &&
                                    shows_dataflow(pair_.target.trace()) &&
                                    shows_dataflow(pair_.golden.trace());
  if (follows_hidden_noise)
    expected.generous =
        merge::visible_noise(pair_, result, tensor, source_, own, expected.generous);
  expected.add(argument_noise(node.forward == kNone ? result.node : node.forward) * tensor.norm);

  add_underflow(result, expected);
  // Among an optimizer's calls in msprobe's dump, a division gives a gradient that is only noise a
  // full step.
  if (node.record->phase == Phase::kOptimizer && !pair_.arguments_differ(result.node) &&
      (node.family == Family::kQuotient || node.family == Family::kUnknown) &&
      have_noisy_inputs(result.node)) {
    expected.allow(kMostStep * std::sqrt(tensor.count()));
  }

  // What other ranks put in, what a module does inside, or what the forward call was given, is
  // not in this record. And statistics understate the noise that went in.
  const bool is_by_statistics =
      pair_.cell(result).measurement.method == Method::kStatistics && !follows_hidden_noise;
  if (node.family == Family::kCollective || is_by_statistics ||
      (node.record->is_gradient && node.forward == kNone)) {
    expected.add(ambient(result.node) * std::max(tensor.norm, expected.natural), kUnrecordedSlack);
  }
  const bool is_opaque =
      node.record->kind == RecordKind::kModule || names_compiled_code(node.subject);
  if (is_by_statistics || (is_opaque && node.family == Family::kUnknown)) {
    expected.generous *= kUnrecordedSlack;
  }
  return expected;
}

bool Tolerance::has_healed(Port result) const {
  constexpr double kLeastDrop = 5;
  const size_t forward = pair_.target[result.node].forward;
  bool is_comparable = true;
  const OperandSource as_measured = [&](Port port) {
    std::optional<Operand> found = operand(port);
    if (!found || lineages_[port.node][port.leaf].suspect == kNone) return found;
    const Measurement& measurement = pair_.cell(port).measurement;
    is_comparable =
        is_comparable && measurement.is_known() && measurement.mismatch == Mismatch::kNo;
    if (port.node != forward || !pair_.leaf(port).is_output)
      found->noise.distance = measurement.distance;
    return found;
  };
  const Expectation expected = expect_output(pair_.target, result, bare(result), as_measured, 0);
  return !is_comparable || kLeastDrop * pair_.cell(result).measurement.distance <= expected.typical;
}

std::span<const Port> Tolerance::origins(Port tensor) const {
  const Port& producer = pair_.target[tensor.node].producers[tensor.leaf];
  return producer ? std::span(&producer, 1) : sums_.addends(tensor);
}

Origins Tolerance::likely_origins(Port tensor) const {
  const Port counterpart = pair_.golden_port(tensor);
  const auto is_target_only = [&](Port port) { return pair_.is_target_only(port); };
  const auto is_golden_only = [&](Port port) { return pair_.is_golden_only(port); };
  Origins found{
      likely_origin(pair_.target, tensor, origins(tensor), is_target_only),
      likely_origin(pair_.golden, counterpart, golden_.origins(counterpart), is_golden_only)};
  if (const Port maker = lookalikes_[0].maker(tensor); maker && is_target_only(maker))
    found.target = maker;
  if (const Port maker = lookalikes_[1].maker(counterpart); maker && is_golden_only(maker))
    found.golden = maker;
  // The tools list gradients differently, so it says nothing that one has no counterpart.
  if (pair_.is_between_tools() &&
      ((found.target && pair_.target[found.target.node].record->is_gradient) ||
       (found.golden && pair_.golden[found.golden.node].record->is_gradient))) {
    return {};
  }
  return found;
}

Port Tolerance::last_judged(Port tensor) const {
  constexpr double kOfRounding = 1.05;
  const Port seen = lookalikes_[0].last_seen(tensor);
  if (!seen || !pair_.cell(seen).is_judged) return {};
  const Measurement& then = pair_.cell(seen).measurement;
  const Measurement& now = pair_.cell(tensor).measurement;
  const bool is_no_worse = then.mismatch == now.mismatch && (then.differs || !now.differs) &&
                           now.distance <= kOfRounding * then.distance;
  return is_no_worse ? seen : Port{};
}

bool Tolerance::has_known_origin(Port tensor) const {
  return pair_.target[tensor.node].producers[tensor.leaf] || sums_.adds_up(tensor);
}

bool Tolerance::has_common_producer(Port tensor) const {
  const Port target = pair_.target[tensor.node].producers[tensor.leaf];
  const Port counterpart = pair_.golden_port(tensor);
  const Port golden = pair_.golden[counterpart.node].producers[counterpart.leaf];
  return target && golden && pair_.golden_port(target) == golden &&
         pair_.cell(target).measurement.is_known();
}

Expectation Tolerance::of_arrival(Port tensor) {
  if (is_discrete(tensor)) return {};
  const std::span<const Port> from = origins(tensor);
  Expectation expected = expect_total(from, source_);
  const Port counterpart = pair_.golden_port(tensor);
  const bool is_paired = pair_.cell(tensor).measurement.is_known();
  const std::optional<Expectation> golden = is_paired ? golden_.expect(counterpart) : std::nullopt;
  if (golden) widen(expected, *golden);
  if (is_paired) expected.generous *= kDetourSlack;

  const Node& node = pair_.target[tensor.node];
  // If one run's update takes just the gradients of this step, the other's should too.
  const bool should_add_up = node.record->kind == RecordKind::kUpdate && !from.empty() && golden &&
                             pair_.target.trace().world_size <= 1 && pair_.rank == 0 &&
                             !pair_.golden[counterpart.node].producers[counterpart.leaf];
  if (!should_add_up && (!has_known_origin(tensor) || (is_paired && !golden))) {
    widen(expected, of_unrecorded(tensor));
    expected.is_guess = true;
  }
  if (is_paired && !criteria_.tolerance(node)) {
    // Autograd rounds each partial sum.
    const double sums = std::sqrt(std::max(1.0, static_cast<double>(from.size())));
    expected.add(rounding(tensor, false) * sums * std::max(bare(tensor).norm, expected.natural));
    add_underflow(tensor, expected);
  }
  return expected;
}

void Tolerance::add_underflow(Port gradient, Expectation& expected) const {
  const Node& node = pair_.target[gradient.node];
  if (node.record->is_gradient && !precision_.is_underflowing() &&
      pair_.uses_float16(gradient.node)) {
    // A fused kernel may also round what it keeps in between, and a pool each window's share.
    const bool is_fused = node.family == Family::kAttention || node.family == Family::kUnknown ||
                          node.family == Family::kMean;
    // The gradient of a factor that was broadcast is a sum of products, which are rounded first.
    const TensorInfo* incoming = node.family == Family::kProduct ? node.leaves[0].tensor : nullptr;
    const double count =
        std::max(bare(gradient).count(), incoming != nullptr ? count_of(*incoming) : 0);
    expected.add(kFloat16Underflow * std::sqrt(count), is_fused ? 3 : 1);
  }
}

Expectation Tolerance::of_unrecorded(Port tensor) const {
  const Node& node = pair_.target[tensor.node];
  const Leaf& leaf = pair_.leaf(tensor);
  const RecordKind kind = node.record->kind;
  const std::string parameter = parameter_name(node, leaf);
  const bool is_gradient = is_parameter_gradient(node, leaf);
  const Operand operand = bare(tensor);
  Expectation expected;
  if (!parameter.empty() && !is_gradient) {
    expected.add(history_.expected_drift(parameter, *leaf.tensor) * operand.norm);
    // A running mean may cancel to nothing.
    const TensorInfo* averaged = node.leaves[0].tensor;
    if (node.family == Family::kNormalization && leaf.tensor->requires_grad == false &&
        averaged != nullptr && history_.has_past()) {
      expected.add(kMomentum * ambient(tensor.node) * rms_of(*averaged) *
                   std::sqrt(operand.count()));
    }
    return expected;
  }
  if (is_unnamed_weight(pair_.target, tensor))
    expected.add(history_.expected_drift({}, *leaf.tensor) * operand.norm);

  double level = std::max(ambient(tensor.node), rounding(tensor, false));
  double slack = kUnrecordedSlack;
  if (!shows_dataflow(pair_.target.trace()) || !shows_dataflow(pair_.golden.trace())) {
    // The calls that are out of sight may include the gradient of a kink.
    const bool is_backward = node.record->phase > Phase::kForward;
    slack = std::max(kUnrecordedCallsSlack, is_backward ? 1.5 / std::sqrt(level) : 0);
  }
  if (is_gradient) {
    // One that cancels to nothing is judged by its shares, or else by its module's other gradients.
    expected.add(history_.gradient_error(parameter), kUnrecordedSlack);
    for (const Cell& other : pair_.cells[tensor.node]) {
      if (expected.typical == 0 && kind == RecordKind::kParameterGradients) {
        expected.natural = std::max(expected.natural, other.measurement.size);
      }
    }
    expected.allow(2 * history_.reduction_error());
  }
  const Measurement& measured = pair_.cell(tensor).measurement;
  if (measured.is_known() && !measured.differs) return expected;
  if (kind == RecordKind::kCall && !node.record->is_gradient)
    expected.natural = std::max(expected.natural, uncancelled_size(tensor));
  expected.add(level * std::max(operand.norm, expected.natural), slack);
  if (kind == RecordKind::kInputs) {
    // It may be a stage of a pipeline, which has received its input before the step began.
    if (pair_.rank > 0) expected.add(foreign_noise() * operand.norm);
    const double most = kMostInputError * operand.norm / margin_of_chance(operand.breadth());
    expected.generous = std::min(expected.generous, most);
  }
  return expected;
}

double Tolerance::foreign_noise() const { return kForeignRoundings * precision_.coarsest(); }

double Tolerance::limit(Port tensor, const Expectation& expected) const {
  if (is_discrete(tensor)) return 0;
  const Node& node = pair_.target[tensor.node];
  // A fault that makes a spike must not widen its own margin.
  double breadth = bare(tensor).breadth();
  const TensorInfo& golden = *pair_.golden_leaf(tensor)->tensor;
  breadth = std::max(breadth, Operand{&golden, 0, {}}.breadth());
  const bool is_sparse =
      precision_.coarsest() < kWideRounding && node.record->kind != RecordKind::kInputs;
  double noise = expected.generous * margin_of_chance(breadth);
  if (is_sparse) {
    const double wide = std::min(kSparseNoiseSlack * noise, kMostSparseNoise * bare(tensor).norm);
    noise = std::max(wide, kLeastSparseSlack * noise);
  }
  return noise + criteria_.tolerance(node).value_or(0) * bare(tensor).norm;
}

Noise Tolerance::measured(Port tensor, const Expectation& expected) const {
  const Measurement& measurement = pair_.cell(tensor).measurement;
  const Operand result = bare(tensor);
  const bool has_distance = measurement.mismatch == Mismatch::kNo;
  Noise noise = measured_noise(expected, result, has_distance ? measurement.distance : result.norm);
  if (merge::hides_noise(pair_, tensor)) {
    const double distance =
        merge::hidden_distance(pair_, tensor, expected.typical, ambient(tensor.node),
                               std::max(result.norm, expected.natural));
    const Noise hidden = measured_noise(expected, result, distance);
    if (hidden.distance > noise.distance) noise = hidden;
  }
  // A copy says nothing new.
  if (pair_.target[tensor.node].family == Family::kMove || !pair_.leaf(tensor).is_output) {
    noise.level = std::max(noise.level, expected.level);
  }
  return noise;
}

Noise Tolerance::unmeasured(Port tensor, const Expectation& expected) const {
  if (!pair_.leaf(tensor).is_output || !origins(tensor).empty()) {
    return predicted_noise(expected, bare(tensor));
  }
  return unmeasured_noise(pair_.target, tensor, expected, source_);
}

}  // namespace tensorprobe
