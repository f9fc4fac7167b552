#include "tensorprobe/compare/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/circumstances.h"
#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/compare/explain_calls.h"
#include "tensorprobe/compare/merge/culprit.h"
#include "tensorprobe/compare/port_traps.h"
#include "tensorprobe/compare/settings.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Short names, unless they are the same.
std::pair<std::string_view, std::string_view> telling_names(const Node& node, const Node& other) {
  if (short_name(node) != short_name(other)) return {short_name(node), short_name(other)};
  return {node.recorded_subject(), other.recorded_subject()};
}

using enum FindingKind;

// Whether a gradient comes into the record in just one run.
bool lacks_a_gradient(const StepPair& pair, size_t node) {
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Leaf& target = pair.leaf(port);
    const Leaf* golden = pair.golden_leaf(port);
    const bool is_gradient = pair.target[node].record->is_gradient
                                 ? !target.is_output
                                 : is_parameter_gradient(pair.target[node], target);
    if (is_gradient && golden != nullptr &&
        (target.tensor == nullptr) != (golden->tensor == nullptr))
      return true;
  }
  return false;
}

void exhibit(const StepPair& pair, Port port, Finding& finding) {
  const Leaf& leaf = pair.leaf(port);
  std::optional<SavedTensor> target = saved_tensor(pair.target.trace(), *leaf.tensor);
  if (!target) return;
  const std::string& name = pair.target[port.node].record->name;
  finding.exhibits = {
      {name == finding.name ? leaf.slot : name + " " + leaf.slot, std::move(*target)}};
  if (pair.cell(port).measurement.method == Method::kTensors)
    finding.exhibits[0].golden = saved_tensor(pair.golden.trace(), *pair.golden_leaf(port)->tensor);
}

Finding with_errors(Finding finding, const StepPair& pair, Port port, double error_in) {
  const Cell& cell = pair.cell(port);
  exhibit(pair, port, finding);
  finding.error_in = error_in;
  finding.error_out = cell.measurement.error();
  finding.allowed = cell.allowed;
  if (pair.merged) merge::name_culprit(pair, port, finding);
  return finding;
}

// For a call that both runs make alike. The reason follows a sentence.
std::pair<FindingKind, std::string_view> reason_in_call(const StepPair& pair, Port result,
                                                        double error_in) {
  const Node& node = pair.target[result.node];
  if (pair.cell(result).measurement.mismatch == Mismatch::kShape) return {kShape, ""};
  if (node.family == Family::kRandom && !node.record->is_gradient)
    return {kRandom, ". It draws random numbers; seed_all(rm_dropout=True) rules those out"};
  if (underflows(pair, result))
    return {kDtype, ". Its values are too small for float16, and underflow; scale them up"};
  if (node.family == Family::kPeriodic && error_in > 0)
    return {kDtype, ". Its input is too large for the precision that it was computed in"};
  return {kOperator, ""};
}

// In msprobe's dumps, calls within a model may also seem to be outside it.
bool is_given_data(const StepPair& pair, Port tensor) {
  const Node& node = pair.target[tensor.node];
  if (node.record->kind == RecordKind::kInputs) return true;
  if (node.record->phase != Phase::kForward || !node.is_outside_modules()) return false;
  const TensorInfo& values = *pair.leaf(tensor).tensor;
  return pair.are_both_ours() || rounding_of(values) == 0 ||
         (tensor.node == 0 && values.requires_grad != true);
}

std::string_view unseen_source(const StepPair& pair, const Record& record) {
  if (pair.target.trace().level == "L0")
    return "a call between modules, which level mix would record";
  if (record.is_gradient) return "a sum of gradients, of which one may be missing, or a hook";
  return pair.are_both_ours() ? "a constant, a cache, or code that the recorder does not see"
                              : "the data, a weight, or a call that msprobe does not record";
}

}  // namespace

Finding finding_at(const StepPair& pair, const Graph& graph, size_t index, FindingKind kind,
                   std::string message) {
  const Record& record = *graph[index].record;
  Finding finding{kind,          record.name,          record.op,
                  record.module, record.phase,         pair.step,
                  pair.rank,     *graph[index].source, std::move(message)};
  finding.position = static_cast<double>(index) / static_cast<double>(graph.size());
  const size_t own = &graph == &pair.target ? index : pair.alignment.target_of[index];
  finding.place = {pair.target.trace().folder, own == kNone ? index : own, own == kNone};
  if (&graph == &pair.target && pair.golden_node(index) != nullptr) {
    finding.golden_name = pair.golden_node(index)->record->name;
  }
  if (pair.merged && own != kNone) merge::place_finding(pair, own, finding);
  return finding;
}

Finding explain_result(const StepPair& pair, const Precision& precision, Port result) {
  const size_t index = pair.alignment.first_part(0, result.node);
  const Node& node = pair.target[index];
  const Node& other = *pair.golden_node(index);
  const bool is_gradient = node.record->is_gradient;
  const bool has_forwards = node.forward != kNone && other.forward != kNone;
  std::string arguments =
      is_gradient && has_forwards
          ? differing_arguments(pair, pair.target[node.forward], pair.golden[other.forward])
          : differing_arguments(pair, node, other);
  const double error_in =
      std::max(pair.largest_input_error(index), pair.largest_input_error(result.node));
  const std::string how = difference_text(pair, result);
  if (auto stray = explain_stray_result(pair, precision, result)) {
    return with_errors(std::move(*stray), pair, result, error_in);
  }
  std::string message =
      fmt::format("Its inputs agree, but {} {}",
                  is_gradient ? "the gradient that it passes on" : "its result", how);
  const bool is_substitute =
      node.record->kind == RecordKind::kCall && !pair.is_same_operator(node, other);
  FindingKind kind = kOperator;
  if (is_nan_or_inf(pair, result)) {
    kind = kNanOrInf;
  } else if (is_gradient && lacks_a_gradient(pair, result.node)) {
    kind = kMissingGradient;
    message =
        "One of its outputs gets a gradient in only one run; look for a detach or no_grad after it";
  } else if (node.family == Family::kCollective) {
    kind = kCollective;
    const std::string parties = differing_parties(*node.record, *other.record);
    if (!parties.empty()) arguments = parties;
    message =
        "The communication delivers a tensor that " + how + ", more than what was sent explains";
  } else if (is_substitute) {
    kind = kDifferentCalls;
  } else if ((rounding_of(*pair.leaf(result).tensor) > 0) !=
             (rounding_of(*pair.golden_leaf(result)->tensor) > 0)) {
    kind = kDtype;
    message += fmt::format(". It is {} in the target and {} in the golden run",
                           short_dtype(pair.leaf(result).tensor->dtype),
                           short_dtype(pair.golden_leaf(result)->tensor->dtype));
  } else if (!arguments.empty()) {
    kind = kArgument;
  } else {
    const auto [known, reason] = reason_in_call(pair, result, error_in);
    kind = known;
    message += reason;
  }
  if (node.subject != other.subject && node.record->kind == RecordKind::kModule) {
    message += fmt::format(". It is a {} in the target and a {} in the golden run",
                           node.recorded_subject(), other.recorded_subject());
  }
  if (node.record->kind == RecordKind::kSaved) {
    kind = kind == kOperator ? kUnrecorded : kind;
    message =
        fmt::format("The saved value {} {}. It was made by code that this level does not record.",
                    row_name(*node.record, pair.leaf(result)), how);
  } else if (is_substitute) {
    const auto [own, theirs] = telling_names(node, other);
    message = fmt::format("The target calls {} where the golden run calls {}, and the result {}.",
                          own, theirs, how);
  } else {
    message +=
        arguments.empty() ? fmt::format(".{}", other_default(node, other)) : ": " + arguments + ".";
  }
  if (is_gradient && !has_forwards) {
    message += " Its forward call was not recorded, so the cause may lie in the forward pass.";
  }
  return with_errors(finding_at(pair, pair.target, index, kind, message), pair, result, error_in);
}

Finding explain_setting(const StepPair& pair, Port result) {
  const std::string arguments =
      differing_arguments(pair, pair.target[result.node], *pair.golden_node(result.node));
  const Finding finding = finding_at(
      pair, pair.target, result.node, kArgument,
      fmt::format(
          "It is called differently: {}. Any effect on this result is too small to tell from "
          "the other differences between the runs.",
          arguments));
  return with_errors(finding, pair, result, pair.largest_input_error(result.node));
}

Finding explain_arrival(const StepPair& pair, const Precision& precision, Port tensor,
                        Origins origins) {
  const Cell& cell = pair.cell(tensor);
  const double error_in = cell.expected;
  // That a run has no record of a call does not show that it has not made it.
  const Graph* without_calls = run_without_calls(pair);
  if (without_calls != nullptr) origins = {};
  if (auto finding = explain_different_calls(pair, precision, tensor, origins)) {
    if (is_nan_or_inf(pair, tensor)) finding->kind = kNanOrInf;
    return with_errors(std::move(*finding), pair, tensor, error_in);
  }
  const Node& node = pair.target[tensor.node];
  const Record& record = *node.record;
  const Leaf& leaf = pair.leaf(tensor);
  const std::string how = difference_text(pair, tensor);
  const std::string parameter = parameter_name(node, leaf);
  Finding finding = finding_at(pair, pair.target, tensor.node, kUnrecorded, "");
  if (is_parameter_gradient(node, leaf)) {
    finding.phase = Phase::kBackward;
    finding.message = fmt::format(
        "The gradient of {} {}, and no recorded call explains it. Look for a hook, a "
        "reduction, or a gradient left over from the step before.",
        parameter, how);
  } else if (!parameter.empty()) {
    finding.kind = kWeights;
    finding.module = parameter.substr(0, std::min(parameter.rfind('.'), parameter.size()));
    if (finding.module == parameter) finding.module.clear();
    finding.message = fmt::format("{} {} before it is used.", parameter, how);
    if (seems_transposed(*leaf.tensor, *pair.golden_leaf(tensor)->tensor))
      finding.message += " It has the same values in another order, as if it were transposed.";
  } else if (is_given_data(pair, tensor)) {
    finding.kind = kInput;
    finding.phase = Phase::kInput;
    finding.message = fmt::format("The runs are given different data: {} {}.", leaf.slot, how);
  } else if (without_calls != nullptr) {
    finding.message =
        fmt::format("Its {} {}. The {} has only modules on record, so look at the code {}.",
                    leaf.slot, how, without_calls == &pair.target ? "target" : "golden run",
                    leaf.is_output ? "of this module" : "that makes this input");
  } else {
    finding.message = fmt::format("Its {} {}, and no recorded call made it: it comes from {}.",
                                  leaf.slot, how, unseen_source(pair, record));
  }
  return with_errors(std::move(finding), pair, tensor,
                     leaf.is_output ? error_in : cell.measurement.error());
}

Finding explain_update(const StepPair& pair, size_t node, const UpdateCheck& check) {
  const Node& target = pair.target[node];
  const Node& golden = *pair.golden_node(node);
  if (lacks_a_gradient(pair, node)) {
    Finding missing = finding_at(
        pair, pair.target, node, kMissingGradient,
        fmt::format("{} has a gradient at the optimizer's step in only one run.", target.subject));
    missing.error_out = check.error;
    return missing;
  }
  std::string reason = differing_arguments(pair, target, golden);
  if (reason.empty() && check.departure == 0 && check.state_error > check.allowed)
    reason = "the optimizer's state differs";
  if (reason.empty() && check.departure != 0) {
    reason = fmt::format("the {}'s is {} away from what its optimizer's state calls for",
                         check.departure > 0 ? "target" : "golden run",
                         error_text(std::abs(check.departure)));
  }
  if (!is_same_optimizer(target, golden)) reason = "the golden run uses " + golden.record->op;
  Finding finding = finding_at(
      pair, pair.target, node, kOptimizer,
      fmt::format("The gradient of {} agrees, but its update differs by {} (length {:.3g} in the "
                  "target, {:.3g} in the golden run){}{}.{}",
                  target.subject, error_text(check.error), check.target_size, check.golden_size,
                  reason.empty() ? "" : ": ", reason, other_default(target, golden)));
  if (first_result(target) != kNone) exhibit(pair, {node, first_result(target)}, finding);
  finding.error_in = check.gradient_error;
  finding.error_out = check.error;
  finding.allowed = check.allowed;
  if (pair.merged && first_result(target) != kNone)
    merge::name_culprit(pair, {node, first_result(target)}, finding);
  return finding;
}

}  // namespace tensorprobe
