// The Judge on tensors that a record takes in: where their differences come from.

#include <algorithm>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/merge/hidden_noise.h"
#include "tensorprobe/recording/compiled_names.h"

namespace tensorprobe {
namespace {

// What a sketch may hide is rare, so the margin of chance can cover most of it.
constexpr double kHiddenShare = 3;

// `known` is the noise that the weight would have as any other tensor.
Noise weight_noise(const StepPair& pair, Port port, const History& history, const Noise& known) {
  const Measurement& measured = pair.cell(port).measurement;
  const TensorInfo& weight = *pair.leaf(port).tensor;
  const double hidden =
      history.hidden_distance(parameter_name(pair.target[port.node], pair.leaf(port)));
  double distance =
      std::max(measured.distance, measured.method == Method::kTensors ? 0 : hidden / kHiddenShare);
  if (merge::hides_noise(pair, port))
    distance = std::max(
        {distance, known.distance, history.has_past() ? merge::hidden_drift(pair, port) : 0});
  if (distance <= 2 * typical_rounding(weight) * measured.size) return {distance};
  // Drift is not independent of the activations, least of all where whole gradients have differed.
  return {distance, 0, measured.error() > 0.015 ? 3 : 1.5};
}

bool stands_for_its_calls(const StepPair& pair, size_t node) {
  const Node* golden = pair.golden_node(node);
  return pair.target[node].record->kind == RecordKind::kModule && golden != nullptr &&
         !golden->has_children && run_without_calls(pair) == &pair.golden;
}

bool is_unmade_weight(const Node& node, size_t leaf, const std::string& parameter) {
  return !node.producers[leaf] && !parameter.empty() &&
         !is_parameter_gradient(node, node.leaves[leaf]);
}

// How a framework packs its buffers is its own affair. What it unpacks is judged where it is used.
bool is_packed_buffer(const Node& node, size_t leaf) {
  return !node.producers[leaf] && node.record->op.starts_with("torch.ops.c10d");
}

void inherit_cause(const Lineage& inputs, Lineage& result, Lineage* origin) {
  if (result.is_tainted() || !inputs.is_tainted()) return;
  result.cause = inputs.cause;
  if (origin != nullptr) origin->cause = inputs.cause;
}

}  // namespace

bool Judge::is_training_data(const Node& node) const {
  return history_.is_training() && (node.record->kind == RecordKind::kInputs ||
                                    (node.is_outside_modules() && !is_past_gradients_));
}

Lineage Judge::inherited(Port port) const {
  const Node& node = pair_.target[port.node];
  if (const Port from = node.producers[port.leaf])
    return suspects_.current(lineages_[from.node][from.leaf]);
  Lineage result;
  const std::span<const Port> addends = tolerance_.origins(port);
  for (const Port addend : addends)
    result.merge(suspects_.current(lineages_[addend.node][addend.leaf]));
  const Leaf& leaf = pair_.leaf(port);
  if (tolerance_.has_known_origin(port)) return result;

  // It may have come from anything earlier.
  const std::string parameter = parameter_name(node, leaf);
  const bool is_weight = !parameter.empty() && !is_parameter_gradient(node, leaf);
  if (is_weight) {
    const auto wrong = wrong_weights_.find(parameter);
    result.cause = wrong != wrong_weights_.end() ? wrong->second : earlier_cause_;
  }
  if (result.is_tainted() || (!is_weight && history_.cause != kNone)) {
    result.roughness = kFaultRoughness;
    // Of merged ranks, it may have no counterpart or no sketch to show what it inherits.
    if (pair_.merged && pair_.cell(port).measurement.method < Method::kSketch)
      result.cause = std::min(result.cause, history_.cause);
  } else if (history_.has_flipped() && !is_weight && !is_training_data(node)) {
    result.roughness = std::max(result.roughness, kFlipRoughness);
    result.is_flipped = true;
  }
  if (const size_t pending = suspects_.pending_in_backward();
      node.record->is_gradient && pending != kNone) {
    result.suspect = pending;
  }
  return result;
}

// A tensor whose way here is not on record may owe its difference to any earlier cause.
void Judge::trace_unseen_origin(Port port, Lineage& lineage) {
  const Node& node = pair_.target[port.node];
  const Leaf& leaf = pair_.leaf(port);
  const bool is_gradient = is_parameter_gradient(node, leaf);
  const bool is_after_backward = is_past_gradients_ || is_gradient;
  if (lineage.is_tainted()) return;
  // A compiled call is on record as one, without the way from its Cells to its result.
  const Port from = node.producers[port.leaf];
  const bool is_compiled = from && !pair_.target[from.node].record->is_gradient &&
                           names_compiled_graph(pair_.target[from.node].record->name) &&
                           run_without_calls(pair_) == &pair_.target;
  if (tolerance_.has_known_origin(port) && !is_compiled &&
      !(is_after_backward && pair_.is_between_tools())) {
    return;
  }
  // The weights are as they were when the step began, but a buffer need not be.
  if (!parameter_name(node, leaf).empty() && !is_gradient &&
      node.record->phase == Phase::kForward) {
    const auto setting = history_.settings.find(parameter_name(node, leaf));
    if (setting != history_.settings.end()) note_use(lineage.cause = setting->second);
    return;
  }
  if (is_after_backward && lineage.suspect == kNone) claim_omission();
  lineage.cause = history_.cause;
  if (!lineage.is_tainted() && !is_training_data(node)) lineage.cause = history_.dormant_cause;
  if (lineage.is_tainted()) note_use(lineage.cause);
}

// A tensor that has been judged where it was made.
void Judge::take_over(Port port, Port from, Lineage& result) {
  Cell& cell = pair_.cell(port);
  const Cell& made = pair_.cell(from);
  cell.expected = made.expected;
  cell.allowed = made.allowed;
  cell.outcome = std::min(made.outcome, Outcome::kConsequence);
  cell.is_judged = true;
  if (is_learning_) {
    calibration_.note(pair_, port, cell.measurement.distance,
                      cell.expected * cell.measurement.size);
  }
  // While it was only a suspect, its measurement was not believed.
  if (result.is_tainted()) result.noise = tolerance_.measured(port, {.level = result.noise.level});
}

// Whether a tensor that has failed in msprobe's dump is one that has been judged before, on better
// evidence. If it was a suspect there, it is that suspect here.
bool Judge::is_familiar(Port port, Lineage& result) {
  const Port seen = tolerance_.last_judged(port);
  if (!seen) return false;
  const Lineage before = suspects_.current(lineage(seen));
  if (before.suspect != kNone && suspects_[before.suspect].is_open())
    result.suspect = before.suspect;
  if (pair_.cell(seen).outcome != Outcome::kPass) return false;
  result = before;
  take_over(port, seen, result);
  return true;
}

// A tensor that this record did not make itself.
Lineage Judge::arrive(Port port, bool is_used) {
  Lineage result = inherited(port);
  Cell& cell = pair_.cell(port);
  const Node& node = pair_.target[port.node];
  const Leaf& leaf = pair_.leaf(port);
  const Port from = node.producers[port.leaf];
  if (!cell.measurement.is_known()) {
    if (!from) result.noise = tolerance_.unmeasured(port, tolerance_.of_arrival(port));
    return result;
  }
  const bool is_common = tolerance_.has_common_producer(port);
  if (is_common && result.suspect == kNone && !result.is_garbage) {
    take_over(port, from, result);
    return result;
  }

  Expectation expected = tolerance_.of_arrival(port);
  if (is_common) expected.allow(pair_.cell(from).allowed * cell.measurement.size);
  const std::string parameter = parameter_name(node, leaf);
  const bool is_weight = is_unmade_weight(node, port.leaf, parameter);
  // A true difference does not become noise by being handed on.
  const bool has_failed = is_common && result.suspect != kNone &&
                          suspects_[result.suspect].is_real &&
                          pair_.cell(from).outcome == Outcome::kUnchecked &&
                          pair_.cell(from).allowed < cell.measurement.error();
  if (has_failed) {
    cell.allowed = pair_.cell(from).allowed;
    expected_noise_ = result.noise;
  } else if (passes(port, expected, result)) {
    // The model's calls will meet this tensor again, with no record that it came from here.
    if (node.record->kind == RecordKind::kInputs && result.roughness == 1)
      note_noise(node, merge::shown_level(pair_, port, result.noise.level, 0));
    if (is_weight) {
      history_.note_use(parameter, cell.measurement.error());
      result.noise = weight_noise(pair_, port, history_, result.noise);
    }
    return result;
  }
  if (is_familiar(port, result)) return result;
  // The calls that would carry the difference on have no counterparts, so the module stands in.
  const bool stands_in = stands_for_its_calls(pair_, port.node);
  if (!stands_in && !is_used) return result;
  Lineage* const origin = from ? &lineage(from) : nullptr;
  if (stands_in && leaf.is_output) inherit_cause(inputs_, result, origin);
  if (!pair_.target.trace().is_ours && is_overwritten(node, leaf)) result.is_garbage = true;
  if (result.is_garbage && !reads_values(node, leaf)) return result;
  trace_unseen_origin(port, result);
  if (is_packed_buffer(node, port.leaf)) result.is_flipped = true;
  if (is_excused(port, result)) return result;
  result.is_garbage = false;
  blame(port, result, false,
        explain_arrival(pair_, tolerance_.precision(), port, tolerance_.likely_origins(port)));
  // Its other users need not find it again, unless it is sound and only not the one expected here.
  if (from && pair_.cell(from).outcome != Outcome::kPass) lineages_[from.node][from.leaf] = result;
  if (is_weight && result.is_tainted()) wrong_weights_[parameter] = result.cause;
  return result;
}

}  // namespace tensorprobe
