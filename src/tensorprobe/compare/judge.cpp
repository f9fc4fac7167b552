#include "tensorprobe/compare/judge.h"

#include <algorithm>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/compare/omissions.h"
#include "tensorprobe/compare/quiet_arguments.h"
#include "tensorprobe/compare/scope_matching.h"

namespace tensorprobe {
namespace {

// Under more noise than this, a difference in a setting may have an effect that does not show.
constexpr double kMostNoiseForSettings = 1e-4;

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
      suspects_(pair, history, court.claims, court.criteria.is_exact),
      meaningless_(find_meaningless(pair.target)),
      patchy_parameters_(find_patchy_parameters(pair.target)),
      both_overflow_(overflows_by_scaling(pair.target) && overflows_by_scaling(pair.golden)),
      earlier_cause_(history.cause) {
  history.begin_step(pair);
  for (Exchange& exchange : find_exchanges(pair.target, pair.rank))
    exchanges_.emplace(exchange.node, std::move(exchange));
}

std::vector<Stop> Judge::run() {
  if (has_native(pair_)) {
    judge_scopes();
  } else {
    for (size_t index = 0; index < pair_.target.size(); ++index) {
      visit_inputs(index);
      if (const Exchange* exchange = exchange_at(index)) send(*exchange);
      visit_outputs(index);
    }
  }
  suspects_.close(tolerance_.precision().coarsest());
  claim_omission();
  history_.end_step(pair_);
  return std::move(stops_);
}

void Judge::claim_omission() {
  if (history_.cause != kNone || history_.has_flipped() ||
      std::exchange(has_sought_omission_, true))
    return;
  std::optional<Finding> missing = find_omission(pair_);
  if (missing && !court_.criteria.ignores({missing->name, missing->op, missing->module})) {
    history_.cause = court_.claims.add(std::move(*missing), Standing::kFirm);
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
  if (const Exchange* exchange = exchange_at(index); exchange && !exchange->received.empty())
    receive(*exchange);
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
    for (const Lineage& part : lineages_[index]) court_.claims.note_merge(cause, part.cause);
    if (is_consequence) court_.claims.note_consequence(cause, pair_, index);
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
    const size_t setting = court_.claims.add(explain_setting(pair_, result), Standing::kPresumed);
    for (const Leaf& leaf : node.leaves) history_.settings[parameter_name(node, leaf)] = setting;
    pair_.cell(result).outcome = Outcome::kCause;
    pair_.blamed.emplace_back(index, court_.claims.label(setting));
  }
}

void Judge::note_use(size_t cause) {
  court_.claims.note_use(cause);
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
