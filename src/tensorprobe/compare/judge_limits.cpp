// The Judge on how far apart two tensors, or two updates, may be.

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/finite_masks.h"
#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/compare/judge.h"

namespace tensorprobe {
namespace {

// A tensor that has reached more than this share of its limit gets twice as much from then on.
constexpr double kCloseCall = 0.5;
constexpr double kMostLeeway = 3;
// A good run can make the tolerance this many times tighter.
constexpr double kMostTightening = 3;
constexpr double kCalibratedSlack = 1.2;

// Whether two tensors are far apart, yet no further than noise alone could take them.
bool is_blind(double error, double allowed) { return allowed >= 1 && error > 0.1; }

// A large mask hides whatever else differs, so it clears no suspect.
bool is_drowned(const StepPair& pair, Port port) {
  return pair.has_mindspore() && has_finite_mask(*pair.leaf(port).tensor);
}

}  // namespace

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
    // Statistics may agree where the tensors do not. Of merged ranks, they may be all there is.
    if (measured.method == Method::kStatistics && !suspect.is_real && suspect.is_open() &&
        !pair_.merged)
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

}  // namespace tensorprobe
