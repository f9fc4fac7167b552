// The Judge on results that fail: which are excused, and which are blamed.

#include <algorithm>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/merge/hidden_noise.h"
#include "tensorprobe/compare/quiet_arguments.h"

namespace tensorprobe {

Lineage Judge::judge_result(Port port) {
  const Node& node = pair_.target[port.node];
  if (node.family == Family::kUninitialized) return {.is_garbage = true};
  const Measurement& measured = pair_.cell(port).measurement;
  Expectation expected = tolerance_.of_result(port);
  if (delivery_) {
    expected.allow(delivery_->explained());
    expected.level = delivery_->level;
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
      const double level = merge::shown_level(pair_, port, result.noise.level, expected.natural);
      note_noise(node, std::max(level, typical_rounding(*pair_.leaf(port).tensor)));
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
  // Statistics that agree have not shown that a flip is without effect.
  if (history_.has_flipped() && merge::shows_more_than_inputs(pair_, port))
    result.is_flipped = true;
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
  return is_predictable && !merge::shows_more_than_inputs(pair_, result) &&
         std::ranges::none_of(lineages_[call], was_in_doubt) && !is_strict(result) &&
         pair_.alignment.is_certain[call] && pair_.alignment.is_certain[result.node] &&
         !tolerance_.is_discrete(result) &&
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

}  // namespace tensorprobe
