#include "tensorprobe/compare/judge.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/finite_masks.h"
#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/compare/omissions.h"
#include "tensorprobe/compare/quiet_arguments.h"

namespace tensorprobe {
namespace {

// Under more noise than this, a difference in a setting may have an effect that does not show.
constexpr double kMostNoiseForSettings = 1e-4;
// A tensor that has reached more than this share of its limit gets twice as much from then on.
constexpr double kCloseCall = 0.5;
constexpr double kMostLeeway = 3;
// A good run can make the tolerance this many times tighter.
constexpr double kMostTightening = 3;
constexpr double kCalibratedSlack = 1.2;
// What a sketch may hide is rare, so the margin of chance can cover most of it.
constexpr double kHiddenShare = 3;

// Whether two tensors are far apart, yet no further than noise alone could take them.
bool is_blind(double error, double allowed) { return allowed >= 1 && error > 0.1; }

Noise weight_noise(const Measurement& measured, const TensorInfo& weight, double hidden_distance) {
  const double least = measured.method == Method::kTensors ? 0 : hidden_distance / kHiddenShare;
  const double distance = std::max(measured.distance, least);
  if (distance <= 2 * typical_rounding(weight) * measured.size) return {distance};
  // Drift is not independent of the activations, least of all where whole gradients have differed.
  return {distance, 0, measured.error() > 0.015 ? 3 : 1.5};
}

// A large mask hides whatever else differs, so it clears no suspect.
bool is_drowned(const StepPair& pair, Port port) {
  return pair.has_mindspore() && has_finite_mask(*pair.leaf(port).tensor);
}

// A kernel whose input MindSpore has not dumped can only be judged as a tensor of unknown origin.
bool lacks_an_input(const Graph& graph, const Node& node) {
  return graph.trace().is_of_kernels && std::ranges::any_of(node.leaves, [](const Leaf& leaf) {
           return leaf.tensor != nullptr && !leaf.tensor->unread.empty();
         });
}

bool may_hide_an_effect(const Cell& cell) {
  return cell.allowed > kMostNoiseForSettings || cell.measurement.error() > 2 * cell.expected;
}

}  // namespace

Judge::Judge(StepPair& pair, History& history, const Court& court, Calibration& calibration,
             bool is_learning)
    : pair_(pair),
      history_(history),
      court_(court),
      calibration_(calibration),
      is_learning_(is_learning),
      lineages_(pair.target.size()),
      tolerance_(pair, history, lineages_, court.criteria),
      suspects_(pair, history, court.causes, court.criteria.is_exact),
      meaningless_(find_meaningless(pair.target)),
      patchy_parameters_(find_patchy_parameters(pair.target)),
      both_overflow_(overflows_by_scaling(pair.target) && overflows_by_scaling(pair.golden)),
      earlier_cause_(history.cause) {
  history.begin_step(pair);
  for (Exchange& exchange : find_exchanges(pair.target, pair.rank)) {
    court.deliveries.announce(pair, exchange);
    exchanges_.emplace(exchange.node, std::move(exchange));
  }
}

bool Judge::advance(bool is_impatient) {
  if (is_done_) return false;
  bool has_advanced = false;
  for (; next_ < pair_.target.size(); ++next_) {
    const Exchange* exchange = exchange_at(next_);
    if (!is_waiting_) {
      visit_inputs(next_);
      if (exchange != nullptr) {
        // What has no known origin may carry any earlier cause.
        if (!inputs_.is_tainted() && inputs_.roughness == kFaultRoughness)
          inputs_.cause = history_.cause;
        court_.deliveries.post(pair_.rank, *exchange, inputs_);
      }
      has_advanced = true;
    }
    is_waiting_ = exchange != nullptr && !court_.deliveries.is_ready(pair_, *exchange) &&
                  !std::exchange(is_impatient, false);
    if (is_waiting_) return has_advanced;
    visit_outputs(next_);
    has_advanced = true;
  }
  finish();
  return true;
}

void Judge::finish() {
  suspects_.close(tolerance_.precision().coarsest());
  claim_omission();
  history_.end_step(pair_);
  is_done_ = true;
}

void Judge::claim_omission() {
  if (history_.cause != kNone || history_.has_flipped() ||
      std::exchange(has_sought_omission_, true))
    return;
  std::optional<Finding> missing = find_omission(pair_);
  if (missing && !court_.criteria.ignores({missing->name, missing->op, missing->module})) {
    history_.cause = court_.causes.add(std::move(*missing), Standing::kFirm);
  }
}

// Whether any difference counts. A tolerance that the user has set outranks a checksum.
bool Judge::is_strict(Port port) const {
  return court_.criteria.is_exact ||
         (pair_.cell(port).is_by_checksum && court_.criteria.tolerances.empty() &&
          court_.criteria.noise_run.empty() && !is_learning_);
}

const Exchange* Judge::exchange_at(size_t node) const {
  const auto found = exchanges_.find(node);
  return found == exchanges_.end() ? nullptr : &found->second;
}

void Judge::visit_inputs(size_t index) {
  const Node& node = pair_.target[index];
  const RecordKind kind = node.record->kind;
  const Exchange* exchange = exchange_at(index);
  lineages_[index].resize(node.leaves.size());
  inputs_ = node.forward == kNone ? Lineage{} : forward_lineage(node.forward);
  if (history_.has_flipped() && takes_other_integers(pair_, index)) inputs_.is_flipped = true;
  is_past_gradients_ = is_past_gradients_ || node.record->is_gradient;
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = pair_.leaf(port);
    if (leaf.tensor == nullptr || leaf.is_output) continue;
    const bool is_buffer =
        exchange != nullptr && std::ranges::count(exchange->sent, port.leaf) == 0;
    if (meaningless_[index] || is_buffer) {
      lineage(port).is_garbage = true;
    } else {
      // What a container takes in, or a model holds, matters where it is used. An optimizer's
      // state is made of earlier gradients, which have been judged.
      const bool is_state = kind == RecordKind::kUpdate ? leaf.slot.starts_with("kwargs.")
                                                        : node.record->phase == Phase::kOptimizer;
      // In a port, the call that uses a module's weight may have no counterpart.
      const bool is_own_weight = pair_.has_mindspore() && leaf.slot.starts_with("parameters.");
      const bool is_used = !(kind == RecordKind::kModule && node.has_children && !is_own_weight) &&
                           kind != RecordKind::kBuffers && !(is_state && history_.has_past());
      inputs_.merge(lineage(port) = arrive(port, is_used));
      inputs_.noise.level = std::max(inputs_.noise.level, lineage(port).noise.level);
    }
    pair_.cell(port).is_garbage = lineage(port).is_garbage;
  }
}

void Judge::judge_output(Port port) {
  const size_t index = port.node;
  const Node& node = pair_.target[index];
  const RecordKind kind = node.record->kind;
  const bool was_made_inside = node.producers[port.leaf] || lacks_an_input(pair_.target, node) ||
                               (kind == RecordKind::kModule && node.has_children) ||
                               kind == RecordKind::kParameterGradients;
  if (meaningless_[index] || is_scratch(node, pair_.leaf(port))) {
    lineage(port).is_garbage = true;
  } else if (kind == RecordKind::kUpdate && port.leaf != first_result(node)) {
    // The update that the state implies has been judged with the true one.
    const Outcome of_update = pair_.cell({index, first_result(node)}).outcome;
    Outcome& outcome = pair_.cell(port).outcome;
    if (outcome != Outcome::kUnmatched) outcome = std::min(of_update, Outcome::kConsequence);
  } else if (kind == RecordKind::kUpdate) {
    lineage(port) = judge_update(port);
  } else {
    lineage(port) = was_made_inside ? arrive(port, true) : judge_result(port);
    note_gradient(port);
  }
}

void Judge::visit_outputs(size_t index) {
  const Node& node = pair_.target[index];
  suspects_.join(lineages_[index], inputs_);
  delivery_.reset();
  if (const Exchange* exchange = exchange_at(index); exchange && !exchange->received.empty()) {
    delivery_ = court_.deliveries.collect(pair_, *exchange);
    inputs_.merge(delivery_->lineage);
    if (inputs_.is_tainted()) note_use(inputs_.cause);
  }
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = pair_.leaf(port);
    if (!leaf.is_output) continue;
    if (leaf.tensor == nullptr) {
      if (inputs_.is_tainted() && pair_.cell(port).measurement.differs)
        escaped_cause_ = inputs_.cause;
      continue;
    }
    judge_output(port);
    pair_.cell(port).is_garbage = lineage(port).is_garbage;
    if (node.family == Family::kCollective && pair_.cell(port).outcome >= Outcome::kPass &&
        !inputs_.is_flipped) {
      history_.note_delivery(is_past_gradients_ ? pair_.cell(port).measurement.distance : 0);
    }
  }
  note_passage(index);
}

// Notes what a record means for the causes: that one reaches it, or that it has another setting.
void Judge::note_passage(size_t index) {
  const Node& node = pair_.target[index];
  const Record& record = *node.record;
  size_t cause = node.forward == kNone ? kNone : forward_lineage(node.forward).cause;
  bool is_consequence = false;
  bool writes_state = false;
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = pair_.leaf(port);
    cause = std::min(cause, lineage(port).cause);
    is_consequence =
        is_consequence || (leaf.is_output && pair_.cell(port).outcome == Outcome::kConsequence);
    writes_state = writes_state || (leaf.is_output && !parameter_name(node, leaf).empty());
  }
  if (cause != kNone) {
    for (const Lineage& part : lineages_[index]) court_.causes.note_merge(cause, part.cause);
    if (is_consequence) court_.causes.note_consequence(cause, pair_, index);
    if (record.phase != Phase::kForward || is_model_output(record) || writes_state ||
        node.family == Family::kCollective) {
      note_use(cause);
    }
  }
  const Port result{index, first_result(node)};
  // A setting may also act on the running statistics that a call keeps.
  const auto is_buffer = [&](const Leaf& leaf) {
    return node.family == Family::kNormalization && leaf.tensor != nullptr &&
           !leaf.tensor->parameter.empty() && leaf.tensor->requires_grad == false;
  };
  if (result.leaf != kNone && pair_.alignment.is_certain[index] &&
      pair_.cell(result).outcome != Outcome::kCause &&
      (may_hide_an_effect(pair_.cell(result)) || std::ranges::any_of(node.leaves, is_buffer) ||
       pair_.is_port(node, *pair_.golden_node(index))) &&
      has_other_setting(pair_, index) && !court_.criteria.ignores(Names::of(node)) &&
      !court_.criteria.tolerance(node)) {
    const size_t setting = court_.causes.add(explain_setting(pair_, result), Standing::kPresumed);
    for (const Leaf& leaf : node.leaves) history_.settings[parameter_name(node, leaf)] = setting;
    pair_.cell(result).outcome = Outcome::kCause;
    pair_.blamed.emplace_back(index, setting);
  }
}

void Judge::note_use(size_t cause) {
  court_.causes.note_use(cause);
  history_.cause = std::min(history_.cause, cause);
}

void Judge::note_noise(const Node& node, double noise) {
  // The training loop also handles gradients that are all noise, as when it clips them.
  const bool is_clipping =
      node.record->phase == Phase::kForward && is_past_gradients_ && node.is_outside_modules();
  history_.note_noise(is_clipping ? Phase::kBackward : node.record->phase, noise);
}

Lineage Judge::forward_lineage(size_t forward) const {
  Lineage merged;
  for (Lineage part : lineages_[forward]) {
    if (part.suspect != kNone && suspects_[part.suspect].state == Suspect::State::kCleared)
      part.suspect = kNone;
    merged.merge(suspects_.current(part));
  }
  merged.is_garbage = false;
  // A call without a counterpart, such as a recomputed one, cannot show that its choices agree.
  const auto is_choice = [](const Leaf& leaf) {
    return leaf.tensor != nullptr && rounding_of(*leaf.tensor) == 0;
  };
  if (history_.has_flipped() && pair_.golden_node(forward) == nullptr &&
      std::ranges::any_of(pair_.target[forward].leaves, is_choice)) {
    merged.is_flipped = true;
  }
  // A flip that has only moved the forward values is in their measured errors.
  const bool is_discontinuous = pair_.target[forward].family == Family::kKinked;
  if (!is_discontinuous && differs_only_by_distance(pair_, forward, true))
    merged.is_flipped = false;
  return merged;
}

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
  if (lineage.is_tainted() ||
      (tolerance_.has_known_origin(port) && !(is_after_backward && pair_.is_between_tools()))) {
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
  const bool is_weight = !from && !parameter.empty() && !is_parameter_gradient(node, leaf);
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
      note_noise(node, result.noise.level);
    if (is_weight) {
      history_.note_use(parameter, cell.measurement.error());
      result.noise =
          weight_noise(cell.measurement, *leaf.tensor, history_.hidden_distance(parameter));
    }
    return result;
  }
  if (is_familiar(port, result) || !is_used) return result;
  if (!pair_.target.trace().is_ours && is_overwritten(node, leaf)) result.is_garbage = true;
  if (result.is_garbage && !reads_values(node, leaf)) return result;
  trace_unseen_origin(port, result);
  // How a framework packs its buffers is its own affair. What it unpacks is judged where it is
  // used.
  if (!from && node.record->op.starts_with("torch.ops.c10d")) result.is_flipped = true;
  if (is_excused(port, result)) return result;
  result.is_garbage = false;
  blame(port, result, false,
        explain_arrival(pair_, tolerance_.precision(), port, tolerance_.likely_origins(port)));
  // Its other users need not find it again, unless it is sound and only not the one expected here.
  if (from && pair_.cell(from).outcome != Outcome::kPass) lineages_[from.node][from.leaf] = result;
  if (is_weight && result.is_tainted()) wrong_weights_[parameter] = result.cause;
  return result;
}

Lineage Judge::judge_result(Port port) {
  const Node& node = pair_.target[port.node];
  if (node.family == Family::kUninitialized) return {.is_garbage = true};
  const Measurement& measured = pair_.cell(port).measurement;
  Expectation expected = tolerance_.of_result(port);
  if (delivery_) {
    expected.allow(2 * delivery_->lineage.noise.distance);
    expected.level = delivery_->lineage.noise.level;
    if (!delivery_->is_whole) {
      expected.add(tolerance_.foreign_noise() * measured.size);
    }
  }
  Lineage result = inputs_;
  if (!measured.is_known()) {
    result.noise = tolerance_.unmeasured(port, expected);
    return result;
  }
  if (passes(port, expected, result)) {
    if (result.roughness == 1) {
      note_noise(node, std::max(result.noise.level, typical_rounding(*pair_.leaf(port).tensor)));
    }
    return result;
  }

  const bool is_open = !result.is_tainted() && result.suspect == kNone && !is_strict(port);
  if (is_open && tolerance_.is_discrete(port) && tolerance_.explains_flip(port)) {
    result.is_flipped = true;
    // Outside the model, in training, it is a metric such as accuracy, which steers nothing.
    if (!history_.is_training() || !node.is_outside_modules())
      history_.note_flip(node.record->name);
  }
  if (has_other_group(port.node)) result.is_flipped = true;
  if (!result.is_tainted() && escaped_cause_ != kNone && pair_.arguments_differ(port.node) &&
      !has_other_setting(pair_, port.node)) {
    note_use(result.cause = escaped_cause_);
  }
  if (result.is_tainted() && !result.is_flipped && !result.is_garbage && may_be_new_cause(port))
    result.cause = kNone;
  if (is_excused(port, result) || (result.is_garbage && node.family == Family::kMove))
    return result;
  result.is_garbage = false;
  blame(port, result, true, explain_result(pair_, tolerance_.precision(), port));
  return result;
}

// Whether a result that is too far off even for its faulty inputs must have a fault of its own.
bool Judge::may_be_new_cause(Port result) const {
  const Node& node = pair_.target[result.node];
  const size_t call = node.forward == kNone ? result.node : node.forward;
  const bool is_predictable = node.family != Family::kCollective && node.family != Family::kStep &&
                              node.family != Family::kPeriodic && node.family != Family::kRandom;
  const auto was_in_doubt = [](const Lineage& part) { return part.suspect != kNone; };
  return is_predictable && std::ranges::none_of(lineages_[call], was_in_doubt) &&
         !is_strict(result) && pair_.alignment.is_certain[call] &&
         pair_.alignment.is_certain[result.node] && !tolerance_.is_discrete(result) &&
         pair_.cell(result).measurement.mismatch == Mismatch::kNo &&
         (!pair_.arguments_differ(call) || has_other_setting(pair_, call)) &&
         differs_only_by_distance(pair_, result.node, false) &&
         (!node.record->is_gradient ||
          (node.forward != kNone && differs_only_by_distance(pair_, call, true)));
}

// With more ranks in one run, a collective cannot deliver the same.
bool Judge::has_other_group(size_t node) const {
  const auto members = [](const Node& of) { return of.record->collective["group"].items().size(); };
  return pair_.target.trace().world_size != pair_.golden.trace().world_size &&
         members(pair_.target[node]) != members(*pair_.golden_node(node));
}

Lineage Judge::judge_update(Port port) {
  Cell& cell = pair_.cell(port);
  const Node& node = pair_.target[port.node];
  Lineage result = inputs_;
  result.noise = {cell.measurement.distance};
  if (pair_.golden_node(port.node) == nullptr) return result;
  const std::string parameter(node.subject);
  const auto gradient = std::ranges::find(node.leaves, "input.1", &Leaf::slot);
  const double noise =
      gradient == node.leaves.end()
          ? 0
          : lineages_[port.node][static_cast<size_t>(gradient - node.leaves.begin())].noise.level;
  // Beside a gradient's outliers, float16 may have lost the small elements altogether.
  const TensorInfo* values = gradient == node.leaves.end() ? nullptr : gradient->tensor;
  const bool is_patchy =
      patchy_parameters_.contains(parameter) ||
      (values != nullptr && tolerance_.precision().may_lose_small_values(*values));
  auto check = check_update(pair_, port.node, history_, noise, is_patchy);
  if (!check) return result;
  history_.note_update(parameter, check->gradient_error, check->hidden_distance);
  const bool is_by_noise = !check->has_other_options && check->departure == 0;
  if (is_by_noise) check->allowed *= std::sqrt(result.roughness);
  if (const auto* seen = calibration_.find(pair_, port);
      seen != nullptr && !check->has_other_options) {
    check->allowed = std::max(check->allowed, margin_of_chance(100) * seen->distance);
  }
  if (is_learning_) calibration_.note(pair_, port, check->error, check->expected);
  check->allowed += court_.criteria.tolerance(node).value_or(0);
  pair_.update_errors[port.node] = check->error;
  cell.expected = check->expected;
  cell.allowed = check->allowed = court_.criteria.is_exact ? 0 : check->allowed;

  const bool is_broken = cell.measurement.mismatch != Mismatch::kNo;
  const bool is_exactly_wrong = court_.criteria.is_exact && cell.measurement.differs;
  if (!is_broken && !is_exactly_wrong && (check->error <= check->allowed || is_learning_)) {
    cell.outcome = is_blind(check->error, check->allowed) ? Outcome::kUnchecked : Outcome::kPass;
    if (result.is_tainted() && cell.measurement.differs) cell.outcome = Outcome::kConsequence;
    return result;
  }
  if (!is_broken &&
      (check->departure != 0 || (check->has_other_options && escaped_cause_ == kNone))) {
    result.cause = kNone;
    result.is_flipped = false;
  } else if (!result.is_tainted() && (result.roughness == kFaultRoughness ||
                                      !differs_only_by_distance(pair_, port.node, false))) {
    result.cause = history_.cause;
  }
  if (is_excused(port, result)) return result;
  blame(port, result, true,
        is_broken ? explain_result(pair_, tolerance_.precision(), port)
                  : explain_update(pair_, port.node, *check));
  return result;
}

// A good run shows noise that no rule foresees, and also where the rules are too wary.
double Judge::limit(Port port, const Expectation& expected, Lineage& lineage) {
  double by_rule = tolerance_.limit(port, expected);
  // Where the rules have been too strict in earlier steps, they are again.
  const double share = by_rule > 0 ? pair_.cell(port).measurement.distance / by_rule : 0;
  if (share > kCloseCall) {
    const std::string tensor = pair_.target[port.node].record->name + pair_.leaf(port).slot;
    const double leeway = std::clamp(history_.closest_call(tensor) / kCloseCall, 1.0, kMostLeeway);
    if (share <= leeway) history_.note_close_call(tensor, share);
    by_rule *= leeway;
  }
  const Calibration::Seen* seen = is_learning_ ? nullptr : calibration_.find(pair_, port);
  if (seen == nullptr || !seen->differs) return by_rule;
  if (tolerance_.is_discrete(port)) {
    lineage.is_flipped = true;
    return by_rule;
  }
  const double ratio = seen->expected > 0 ? std::min(1.0, seen->distance / seen->expected) : 1;
  const double by_run = tolerance_.limit(
      port, {.generous = std::max(seen->distance, kCalibratedSlack * ratio * expected.typical)});
  if (pair_.cell(port).measurement.distance > by_rule) {
    lineage.roughness = std::max(lineage.roughness, kFlipRoughness);
  }
  const Family family = pair_.target[port.node].family;
  const bool is_alike = seen->dtype == pair_.leaf(port).tensor->dtype &&
                        family != Family::kKinked && family != Family::kStep &&
                        lineage.roughness == 1 && seen->distance > 0;
  return std::max(by_run, is_alike ? by_rule / kMostTightening : by_rule);
}

// Sets the cell's outcome if it passes. A tensor that agrees again clears the doubts about it.
bool Judge::passes(Port port, const Expectation& expected, Lineage& lineage) {
  Cell& cell = pair_.cell(port);
  const Measurement& measured = cell.measurement;
  const bool is_exact = is_strict(port) || tolerance_.is_discrete(port);
  const double most = is_strict(port) ? 0 : limit(port, expected, lineage);
  cell.is_judged = true;
  cell.expected = measured.size > 0 ? expected.typical / measured.size : 0;
  cell.allowed = measured.size > 0 ? most / measured.size : 0;
  lineage.noise = tolerance_.measured(port, expected);
  if (is_learning_) calibration_.note(pair_, port, measured.distance, expected.typical);
  if (measured.mismatch != Mismatch::kNo ||
      (is_exact ? measured.differs : !(measured.distance <= most || is_learning_))) {
    expected_noise_ = tolerance_.unmeasured(port, expected);
    return false;
  }
  const bool is_unchecked = is_blind(measured.error(), cell.allowed);
  cell.outcome = is_unchecked ? Outcome::kUnchecked : Outcome::kPass;
  if (lineage.is_tainted() && measured.differs) cell.outcome = Outcome::kConsequence;
  lineage.is_garbage = lineage.is_garbage && measured.differs && agrees_by_chance(port);
  if (is_unchecked || is_drowned(pair_, port)) return true;
  if (lineage.suspect != kNone) {
    const Suspect& suspect = suspects_[lineage.suspect];
    const bool is_computed = pair_.leaf(port).is_output && tolerance_.origins(port).empty() &&
                             pair_.target[port.node].record->kind == RecordKind::kCall;
    const bool is_diluted = suspect.is_real && suspect.is_open() && is_computed && !is_exact &&
                            !tolerance_.has_healed(port);
    if (is_diluted) {
      suspects_.confirm(lineage.suspect);
      lineage = suspects_.current(lineage);
      return true;
    }
    // Statistics may agree where the tensors do not.
    if (measured.method == Method::kStatistics && !suspect.is_real && suspect.is_open())
      return true;
    suspects_.clear(lineage.suspect);
  }
  lineage.suspect = kNone;
  lineage.is_flipped = false;
  if (!measured.differs) {
    lineage.cause = kNone;
    lineage.roughness = 1;
  }
  return true;
}

// Two blocks of stale memory may be nearly alike. That shows nothing until a call reads or fills
// them.
bool Judge::agrees_by_chance(Port garbage) const {
  const Node& node = pair_.target[garbage.node];
  if (!pair_.leaf(garbage).is_output) return !reads_values(node, pair_.leaf(garbage));
  const auto is_garbage = [&](size_t leaf) { return lineages_[garbage.node][leaf].is_garbage; };
  return node.family == Family::kMove && std::ranges::all_of(float_inputs(node), is_garbage);
}

// Whether a difference follows from a finding or from a flip.
bool Judge::is_excused(Port port, Lineage& lineage) {
  Cell& cell = pair_.cell(port);
  if (lineage.is_tainted()) {
    cell.outcome = Outcome::kConsequence;
    lineage.roughness = kFaultRoughness;
    return true;
  }
  // Neither run uses the gradients of a step in which its loss scaler has gone too far.
  if (both_overflow_ && is_past_gradients_) return true;
  // No choice between finite values makes a NaN or an Inf.
  const auto has_non_finite = [](const Cell& other) {
    return other.measurement.mismatch == Mismatch::kNonFinite &&
           other.outcome != Outcome::kUnchecked;
  };
  const bool is_new_nan = cell.measurement.mismatch == Mismatch::kNonFinite &&
                          std::ranges::none_of(pair_.cells[port.node], has_non_finite);
  if (!lineage.is_flipped || is_new_nan) return false;
  cell.is_flipped = true;
  lineage.roughness = std::max(lineage.roughness, kFlipRoughness);
  if (cell.measurement.mismatch == Mismatch::kNonFinite) cell.outcome = Outcome::kIgnored;
  return true;
}

void Judge::blame(Port port, Lineage& lineage, bool is_result, Finding finding) {
  if (court_.criteria.ignores({finding.name, finding.op, finding.module})) {
    pair_.cell(port).outcome = Outcome::kIgnored;
    lineage.noise = tolerance_.measured(port, {});
    lineage.roughness = kFaultRoughness;
    lineage.is_flipped = true;
    lineage.suspect = kNone;
    if (!tolerance_.is_discrete(port)) note_noise(pair_.target[port.node], lineage.noise.level);
    return;
  }
  if (lineage.suspect == kNone) {
    lineage.suspect =
        suspects_.open(std::move(finding), port, is_result, delivery_ && delivery_->is_whole);
  }
  if (!suspects_.is_settled_at(port, lineage.suspect)) {
    // Until it is confirmed, the measurement may be of two unrelated tensors.
    lineage.noise = expected_noise_;
    return;
  }
  pair_.cell(port).outcome = Outcome::kConsequence;
  lineage.noise = tolerance_.measured(port, {.level = lineage.noise.level});
  suspects_.confirm(lineage.suspect);
  lineage = suspects_.current(lineage);
}

void Judge::note_gradient(Port port) {
  const Node& node = pair_.target[port.node];
  const double distance = pair_.cell(port).measurement.distance;
  if (node.record->kind == RecordKind::kParameterGradients) {
    history_.note_gradient(parameter_name(node, pair_.leaf(port)), distance);
  } else if (const Port input = differentiated(pair_.target, port)) {
    const std::string& parameter = pair_.target[input].tensor->parameter;
    if (!parameter.empty()) history_.note_gradient(parameter, distance);
  }
}

}  // namespace tensorprobe
