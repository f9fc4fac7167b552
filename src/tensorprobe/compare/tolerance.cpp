#include "tensorprobe/compare/tolerance.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe {
namespace {

constexpr double kTf32Rounding = 0x1p-11;
// For sums of gradients, and for whatever else happens between recorded calls.
constexpr double kUnrecordedGain = 2;
// For whole operators that are not recorded, as at level L0.
constexpr double kUnrecordedCallsGain = 6;

constexpr double kLeastRivals = 200;
// This many choices may be close calls however little noise there is.
constexpr double kFewFlips = 4;

bool uses_tf32(const Trace& trace, const Node& node) {
  const bool multiplies = node.family == Family::kContraction ||
                          node.family == Family::kAddProduct || node.family == Family::kAttention;
  const size_t result = first_result(node);
  if (!multiplies || result == kNone || !node.leaves[result].tensor->device.starts_with("cuda")) {
    return false;
  }
  const bool is_convolution = node.subject.find("onv") != std::string::npos;
  return trace.settings[is_convolution ? "cuda_tf32_convolution" : "cuda_tf32_matmul"].is_true();
}

// A composite operator, such as a recurrent cell, may take and return float32 and still multiply
// its matrices in autocast's dtype.
double autocast_rounding(const Node& node) {
  const std::string& autocast = node.record->autocast;
  if (autocast.empty() || node.family != Family::kUnknown) return 0;
  const auto is_weight_matrix = [&](const Leaf& leaf) {
    return !parameter_name(node, leaf).empty() && leaf.tensor->shape.size() > 1;
  };
  const std::optional<DType> dtype = parse_dtype(autocast.substr(autocast.rfind(':') + 1));
  const bool may_multiply = node.record->kind == RecordKind::kModule ||
                            std::ranges::any_of(node.leaves, is_weight_matrix);
  return dtype && may_multiply ? traits(*dtype).rounding_unit : 0;
}

// Without calls, or without producers, the way from one record to the next is not known.
bool shows_dataflow(const Trace& trace) { return trace.is_ours && trace.level != "L0"; }

}  // namespace

Tolerance::Tolerance(const StepPair& pair, const History& history, const Lineages& lineages)
    : pair_(pair),
      history_(history),
      lineages_(lineages),
      target_detours_(find_detours(pair.target, pair.alignment.golden_of)),
      golden_detours_(find_detours(pair.golden, pair.alignment.target_of)) {}

Operand Tolerance::operand(Port port) const {
  const Lineage& lineage = lineages_[port.node][port.leaf];
  const Measurement& measured = pair_.cell(port).measurement;
  const TensorInfo* tensor = pair_.leaf(port).tensor;
  Operand result{tensor, std::max(measured.size, norm_of(*tensor)), lineage.noise};
  if (lineage.suspect == kNone && measured.is_known()) {
    result.noise = std::max(result.noise, std::min(measured.error(), 2.0));
    result.distance = measured.distance;
  }
  return result;
}

std::vector<Operand> Tolerance::operands(size_t node) const {
  std::vector<Operand> found;
  for (const size_t leaf : float_inputs(pair_.target[node])) {
    if (!lineages_[node][leaf].is_garbage) found.push_back(operand({node, leaf}));
  }
  return found;
}

double Tolerance::ambient(size_t node) const {
  return history_.ambient(pair_.target[node].record->phase);
}

double Tolerance::rounding(Port port) const {
  double unit = 0;
  for (const Leaf* leaf : {&pair_.leaf(port), pair_.golden_leaf(port)}) {
    if (leaf != nullptr && leaf->tensor != nullptr)
      unit = std::max(unit, rounding_of(*leaf->tensor));
  }
  return unit;
}

double Tolerance::rounding_in_play(size_t node) const {
  double unit = 0;
  for (size_t leaf = 0; leaf < pair_.cells[node].size(); ++leaf) {
    unit = std::max(unit, rounding({node, leaf}));
  }
  const Node* golden = pair_.golden_node(node);
  unit = std::max({unit, autocast_rounding(pair_.target[node]),
                   golden != nullptr ? autocast_rounding(*golden) : 0});
  const bool is_reduced = uses_tf32(pair_.target.trace(), pair_.target[node]) ||
                          (golden != nullptr && uses_tf32(pair_.golden.trace(), *golden));
  return is_reduced ? std::max(unit, kTf32Rounding) : unit;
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
    if (error <= kTolerance * ambient(node)) noise = std::max(noise, error);
  }
  return noise;
}

bool Tolerance::inputs_differ(size_t node) const {
  return std::ranges::any_of(float_inputs(pair_.target[node]), [&](size_t leaf) {
    const Measurement& measured = pair_.cell({node, leaf}).measurement;
    return measured.differs || !measured.is_known();
  });
}

bool Tolerance::explains_flip(Port result) const {
  const Node& node = pair_.target[result.node];
  if (!inputs_differ(result.node)) return false;
  // A float that is viewed as an integer changes in its last bits everywhere.
  if (node.family == Family::kMove) return true;
  if (pair_.arguments_differ(result.node) && argument_noise(result.node) == 0) return false;
  // An element flips if a rival lies within the noise of it, and in a sort all of its row are
  // rivals.
  double share = 0;
  for (const Operand& input : operands(result.node)) {
    const Shape& shape = input.tensor->shape;
    const double rivals = shape.empty() ? 1 : static_cast<double>(std::ranges::max(shape));
    share = std::max(share, input.noise * std::max(kLeastRivals, kTolerance * rivals));
  }
  const double expected = share * count_of(*pair_.leaf(result).tensor);
  return static_cast<double>(pair_.cell(result).measurement.changed) <= kFewFlips + expected;
}

Expectation Tolerance::of_result(Port result) const {
  const Node& node = pair_.target[result.node];
  const Operand tensor = operand(result);
  if (rounding(result) == 0) return {};
  const std::vector<Operand> inputs = operands(result.node);
  // Under autocast a result may be computed in float16 and handed over in float32.
  const double least =
      std::max({rounding_in_play(result.node), argument_noise(result.node),
                pair_.uses_float16(result.node) ? float16_rounding(tensor.rms()) : 0});
  Expectation expected;
  if (!node.record->is_gradient) {
    expected = expect_result(node.family, inputs, tensor, least);
  } else if (node.forward == kNone) {
    expected = expect_gradient(Family::kUnknown, {}, inputs, tensor,
                               std::max(least, ambient(result.node)));
  } else {
    const std::vector<Operand> forward_inputs = operands(node.forward);
    const Port first{node.forward, first_result(pair_.target[node.forward])};
    ForwardCall forward{.inputs = forward_inputs, .inputs_differ = inputs_differ(node.forward)};
    if (first.leaf != kNone) {
      forward.result = operand(first);
      forward.result->noise = lineages_[first.node][first.leaf].noise;
    }
    if (const Port input = differentiated(pair_.target, result)) forward.input = operand(input);
    expected = expect_gradient(node.family, forward, inputs, tensor,
                               std::max(least, rounding_in_play(node.forward)));
  }
  // What other ranks put in, or what a module does inside, is not in this record.
  if (node.family == Family::kCollective)
    expected.noise = std::max(expected.noise, ambient(result.node));
  if (node.record->kind == RecordKind::kModule && node.family == Family::kUnknown) {
    expected.gain *= kUnrecordedGain;
  }
  // Statistics understate the noise that went in.
  if (pair_.cell(result).measurement.method == Method::kStatistics) {
    expected = {std::max(expected.noise, ambient(result.node)), expected.gain * kUnrecordedGain};
  }
  return expected;
}

bool Tolerance::has_common_producer(Port tensor) const {
  const Port target = pair_.target[tensor.node].producers[tensor.leaf];
  const Port golden = pair_.golden_node(tensor.node)->producers[pair_.cell(tensor).golden_leaf];
  return target && golden && pair_.alignment.golden_of[target.node] == golden.node &&
         pair_.cell(target).golden_leaf == golden.leaf && pair_.cell(target).measurement.is_known();
}

Expectation Tolerance::of_arrival(Port tensor, double inherited) const {
  if (rounding(tensor) == 0) return {};
  const Port target = pair_.target[tensor.node].producers[tensor.leaf];
  const Port golden = pair_.golden_node(tensor.node)->producers[pair_.cell(tensor).golden_leaf];
  Expectation expected{std::max(inherited, rounding(tensor)), 1};
  if (!target || !golden || is_parameter_gradient(pair_.target[tensor.node], pair_.leaf(tensor))) {
    const Expectation unrecorded = of_unrecorded(tensor);
    expected = {std::max(expected.noise, unrecorded.noise), unrecorded.gain};
  }
  bool may_flip = false;
  for (const Detour& detour : {target ? target_detours_[target.node] : Detour{},
                               golden ? golden_detours_[golden.node] : Detour{}}) {
    expected = {std::max(expected.noise, detour.rounding), std::max(expected.gain, detour.gain)};
    may_flip = may_flip || detour.may_flip;
  }
  if (may_flip) expected.gain = std::max(expected.gain, 1 / std::sqrt(expected.noise));
  // It may have been judged on its way, though not beside this counterpart.
  if (target && pair_.cell(target).outcome == Outcome::kPass) {
    expected.gain =
        std::max(expected.gain, pair_.cell(target).measurement.error() / expected.noise);
  }
  return expected;
}

Expectation Tolerance::of_unrecorded(Port tensor) const {
  const Node& node = pair_.target[tensor.node];
  const Leaf& leaf = pair_.leaf(tensor);
  const RecordKind kind = node.record->kind;
  const std::string parameter = parameter_name(node, leaf);
  const bool is_gradient = is_parameter_gradient(node, leaf);
  if (!parameter.empty() && !is_gradient)
    return {history_.expected_drift(parameter, *leaf.tensor), 1};

  Expectation expected{std::max(ambient(tensor.node), rounding(tensor)), kUnrecordedGain};
  if (!shows_dataflow(pair_.target.trace()) || !shows_dataflow(pair_.golden.trace())) {
    // The calls that are out of sight may include the gradient of a kink.
    const bool is_backward =
        node.record->phase != Phase::kForward && node.record->phase != Phase::kInput;
    expected.gain = std::max(kUnrecordedCallsGain, is_backward ? 1 / std::sqrt(expected.noise) : 0);
  }
  // Other data is nearly orthogonal, and must never pass for noise.
  if (kind == RecordKind::kInputs) expected = {std::min(expected.error(), 0.5 / kTolerance), 1};
  const double size = pair_.cell(tensor).measurement.size;
  if (is_gradient && size > 0) {
    // One that cancels to nothing is judged by its shares, or else by its module's other gradients.
    double natural = history_.gradient_error(parameter) / expected.noise;
    for (const Cell& other : pair_.cells[tensor.node]) {
      if (natural == 0 && kind == RecordKind::kParameterGradients) {
        expected.gain = std::max(expected.gain, other.measurement.size / size);
      }
    }
    expected.gain = std::max(expected.gain, natural / size);
  }
  return expected;
}

}  // namespace tensorprobe
