#include "tensorprobe/compare/merge/reductions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/gradient_sums.h"
#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe::merge {
namespace {

// Of a difference, an explanation leaves no more than this share.
constexpr double kMostLeft = 0.1;

const Pieces& pieces_at(const StepPair& pair, Port port) {
  return pair.merged->sides[0].pieces.at(pair.leaf(port).tensor);
}

// Whether the first and the last copy differ by a factor, and by little else.
bool are_multiples(const Pieces& pieces) {
  const TensorInfo& first = *pieces.all.front().tensor;
  const TensorInfo& last = *pieces.all.back().tensor;
  if (!have_like_sketches(first, last) || !(sketch_norm(last.sketch) > 0)) return false;
  std::vector<double> scaled = last.sketch;
  for (double& bucket : scaled) bucket *= sketch_norm(first.sketch) / sketch_norm(last.sketch);
  return sketch_distance(first.sketch, scaled) <
         kMostLeft * sketch_distance(first.sketch, last.sketch);
}

// A gradient that was sound in each pass is not when the optimizer takes it.
void explain_gradient(const StepPair& pair, Port gradient, Finding& finding) {
  constexpr double kLeastFactor = 1.5;
  const TensorInfo& target = *pair.leaf(gradient).tensor;
  const TensorInfo& golden = *pair.golden_leaf(gradient)->tensor;
  const std::string_view parameter = pair.target[gradient.node].subject;
  const double factor = norm_of(target) / norm_of(golden);
  const bool is_scaled = std::abs(std::abs(norm_of(target) - norm_of(golden)) /
                                      pair.cell(gradient).measurement.distance -
                                  1) < 0.3 &&
                         std::max(factor, 1 / factor) > kLeastFactor;
  if (const Pieces& pieces = pieces_at(pair, gradient); !pieces.do_copies_agree()) {
    finding.kind = FindingKind::kCollective;
    finding.message = fmt::format(
        "The ranks give the optimizer different gradients of {}. {}", parameter,
        are_multiples(pieces) ? "They differ by a factor, as when each rank clips by its own norm."
                              : "A reduction may be missing.");
  } else if (is_scaled && std::isfinite(factor)) {
    finding.message = fmt::format(
        "The optimizer is given a gradient of {} that is {:.3g} times the golden run's. Look at "
        "how it is averaged over ranks and microbatches, and at any clipping.",
        parameter, factor);
  }
}

// Whether the ranks' results differ, and it is their sum that agrees with the golden run.
bool lacks_reduction(const StepPair& pair, Port result) {
  const Pieces& pieces = pieces_at(pair, result);
  const TensorInfo& golden = *pair.golden_leaf(result)->tensor;
  if (pieces.recipe.is_at_once || pieces.recipe.of_peers.form != Form::kCopy ||
      pieces.do_peers_agree())
    return false;
  Recipe recipe = pieces.recipe;
  recipe.of_peers = {Form::kSum};
  const std::optional<TensorInfo> sum = make_whole(pieces, recipe);
  return sum && have_like_sketches(*sum, golden) &&
         sketch_distance(sum->sketch, golden.sketch) <
             kMostLeft * pair.cell(result).measurement.distance;
}

bool is_copy(const StepPair& pair, Port port) {
  const Pieces& pieces = pieces_at(pair, port);
  return pieces.peers > 1 && pieces.do_peers_agree() && norm_of(*pair.leaf(port).tensor) > 0;
}

bool is_addend(const StepPair& pair, Port port) {
  const Pieces& pieces = pieces_at(pair, port);
  if (pieces.do_peers_agree()) return false;
  if (pair.golden_leaf(port) != nullptr) return pieces.recipe.of_peers.form == Form::kSum;
  // A row-parallel product is not fitted, if it lacks the bias that the golden run's has.
  const Node* golden = pair.golden_node(port.node);
  const size_t result = golden == nullptr ? kNone : first_result(*golden);
  return result != kNone && pair.leaf(port).is_output && multiplies_matrices(golden->family) &&
         pieces.passes() == 1 &&
         pieces.all[0].tensor->shape == golden->leaves[result].tensor->shape;
}

// The earliest result that is an addend, on the way to this tensor since the last collective.
Port first_addend(const StepPair& pair, Port port) {
  Port found;
  while (port && pair.target[port.node].family != Family::kCollective) {
    const Node& node = pair.target[port.node];
    if (pair.leaf(port).is_output && is_addend(pair, port)) {
      found = port;
    } else if (pair.golden_leaf(port) != nullptr && !is_addend(pair, port)) {
      break;
    }
    const std::vector<size_t> inputs = float_inputs(node);
    if (node.producers[port.leaf] || !pair.leaf(port).is_output || inputs.empty()) {
      port = node.producers[port.leaf];
    } else {
      port = {port.node, inputs[0]};
    }
  }
  return found;
}

// What a tensor is the sum of, by a recorded call or by autograd. Else nothing.
std::vector<Port> terms_of(const StepPair& pair, Port port) {
  while (const Port from = pair.target[port.node].producers[port.leaf]) port = from;
  const Node& node = pair.target[port.node];
  std::vector<Port> terms;
  if (node.record->is_gradient) {
    if (pair.leaf(port).is_output && node.record->kind == RecordKind::kCall) return terms;
    const GradientSums sums(pair.target);
    std::ranges::copy(sums.addends(port), std::back_inserter(terms));
  } else if (node.family == Family::kSum && pair.leaf(port).is_output) {
    for (const size_t leaf : float_inputs(node)) terms.push_back({port.node, leaf});
  }
  return terms;
}

// Addends may pass through any linear call, until they are added to what each rank has whole.
Port unreduced_addend(const StepPair& pair, Port evidence) {
  if (pieces_at(pair, evidence).do_peers_agree()) return {};
  const std::vector<Port> terms = terms_of(pair, evidence);
  if (std::ranges::none_of(terms, [&](Port term) { return is_copy(pair, term); })) return {};
  for (const Port term : terms) {
    if (const Port addend = first_addend(pair, term)) return addend;
  }
  return {};
}

bool repeats_bias(const StepPair& pair, Port result) {
  const Node& node = pair.target[result.node];
  if (node.record->is_gradient || !multiplies_matrices(node.family) ||
      !pair.leaf(result).is_output || !is_addend(pair, result)) {
    return false;
  }
  const std::vector<size_t> inputs = float_inputs(node);
  return inputs.size() == 3 && std::ranges::any_of(inputs, [&](size_t leaf) {
           const Port bias{result.node, leaf};
           return node.leaves[leaf].tensor->shape.size() == 1 && is_copy(pair, bias) &&
                  pieces_at(pair, bias).recipe.of_peers.form == Form::kCopy;
         });
}

}  // namespace

bool explain_reduction(const StepPair& pair, Port evidence, Finding& finding) {
  const Node& node = pair.target[evidence.node];
  if (node.record->kind == RecordKind::kUpdate && finding.kind == FindingKind::kUnrecorded &&
      is_parameter_gradient(node, pair.leaf(evidence))) {
    explain_gradient(pair, evidence, finding);
  }
  if (finding.kind == FindingKind::kCollective || finding.kind == FindingKind::kNanOrInf)
    return false;
  const std::string ranks = ranks_text(pieces_at(pair, evidence).ranks());
  if (lacks_reduction(pair, evidence)) {
    finding.message = fmt::format(
        "The results of {} add up to the golden run's, but no recorded call adds them. A reduction "
        "may be missing.",
        ranks);
  } else if (const Port addend = unreduced_addend(pair, evidence)) {
    Finding moved = finding_at(
        pair, pair.target, addend.node, FindingKind::kCollective,
        fmt::format("Each of {} has only an addend of {}, and adds that to a tensor that it has "
                    "whole. A reduction may be missing, or come too late.",
                    ranks,
                    node.record->is_gradient ? "the gradient that it passes on" : "its result"));
    moved.error_out = finding.error_out;
    moved.allowed = finding.allowed;
    moved.exhibits = std::move(finding.exhibits);
    finding = std::move(moved);
  } else if (finding.kind == FindingKind::kOperator && repeats_bias(pair, evidence)) {
    finding.message += fmt::format(" Each of {} adds the whole bias to its addend.", ranks);
    return true;
  } else {
    return false;
  }
  finding.kind = FindingKind::kCollective;
  return true;
}

}  // namespace tensorprobe::merge
