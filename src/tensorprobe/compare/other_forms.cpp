#include "tensorprobe/compare/other_forms.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "tensorprobe/compare/finite_masks.h"

namespace tensorprobe {
namespace {

// Beyond this, two tensors have nothing to do with each other.
constexpr double kUnrelated = 0.5;

// As [2, 3] and [3, 2], and unlike [6].
bool is_permuted(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a != b && std::ranges::is_permutation(a, b);
}

bool applies_activation(const Graph& graph, const Node& node) {
  return node.record->kind == RecordKind::kModule && node.has_children &&
         node.subject == "Linear" &&
         std::ranges::count(graph.modules(), node.record->module + ".activation") > 0;
}

double result_error(const StepPair& pair, size_t node) {
  const size_t last = pair.alignment.last_part(0, pair.alignment.first_part(0, node));
  for (Port port{last, 0}; port.leaf < pair.cells[last].size(); ++port.leaf) {
    const Leaf& own = pair.leaf(port);
    const Leaf* other = pair.golden_leaf(port);
    if (own.is_output && own.tensor != nullptr && other != nullptr && other->tensor != nullptr)
      return measure(*own.tensor, *other->tensor, nullptr).error();
  }
  return 2;
}

bool is_other_form(const StepPair& pair, Port input) {
  constexpr double kMostNormGap = 0.05;
  const TensorInfo& target = *pair.leaf(input).tensor;
  const TensorInfo& golden = *pair.golden_leaf(input)->tensor;
  if (is_permuted(target.shape, golden.shape) &&
      (pair.target[input.node].family == Family::kContraction ||
       !parameter_name(pair.target[input.node], pair.leaf(input)).empty())) {
    return true;
  }
  const Measurement measured = measure(target, golden, nullptr);
  const bool is_rearranged =
      target.shape.size() > 1 &&
      std::abs(norm_of(target) - norm_of(golden)) < kMostNormGap * measured.size;
  const bool is_mask = rounding_of(target) == 0 || measured.mismatch != Mismatch::kNo ||
                       has_finite_mask(target) || has_finite_mask(golden);
  return (is_rearranged || is_mask) && measured.error() > kUnrelated &&
         result_error(pair, input.node) < kUnrelated / 4;
}

// `parameters` are those that have been found in another form so far.
void unpair_tensors(StepPair& pair, size_t index, std::set<std::string>& parameters) {
  const Node& node = pair.target[index];
  const RecordKind kind = node.record->kind;
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = pair.leaf(port);
    if (leaf.tensor == nullptr || pair.is_target_only(port)) continue;
    std::string name = parameter_name(node, leaf);
    const bool is_used = (kind == RecordKind::kCall || kind == RecordKind::kModule) &&
                         !leaf.is_output && !pair.alignment.mapped.leaves.contains(port);
    if (!parameters.contains(name) && !(is_used && is_other_form(pair, port))) continue;
    const Port other = std::exchange(pair.cell(port).golden, {});
    if (!name.empty() && !parameter_name(pair.golden[other.node], pair.golden[other]).empty())
      parameters.insert(std::move(name));
  }
}

Measurement measure_in_any_order(TensorInfo target, TensorInfo golden) {
  target.sketch = golden.sketch = {};
  return measure(target, golden, nullptr, false);
}

// One such module, with those around it, may have lost a transposition. Two that follow each other
// show a convention.
bool has_other_axis_order(const StepPair& pair) {
  const std::string* first = nullptr;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    if (node.record->kind != RecordKind::kModule || node.record->is_gradient) continue;
    const Port result{index, first_result(node)};
    if (result.leaf == kNone || pair.is_target_only(result) ||
        !is_permuted(pair.leaf(result).tensor->shape, pair.golden_leaf(result)->tensor->shape)) {
      continue;
    }
    if (first == nullptr) first = &node.record->module;
    if (!node.record->module.empty() && !is_inside(*first, node.record->module)) return true;
  }
  return false;
}

}  // namespace

void unpair_other_forms(StepPair& pair, const Mappings& mappings) {
  std::set<std::string> parameters;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    const Node* golden = pair.golden_node(index);
    if (golden == nullptr || node.record->is_gradient || !pair.is_port(node, *golden) ||
        mappings.apis.contains(node.recorded_subject())) {
      continue;
    }
    if (first_result(node) != kNone && is_activated_in_one(pair, index))
      pair.cell({index, first_result(node)}).golden = {};
    unpair_tensors(pair, index, parameters);
    if (node.record->kind == RecordKind::kUpdate &&
        parameters.contains(std::string(node.subject))) {
      pair.alignment.target_of[pair.alignment.golden_of[index]] = kNone;
      pair.alignment.golden_of[index] = kNone;
      pair.alignment.is_certain[index] = false;
      std::ranges::fill(pair.cells[index], Cell{});
    }
  }
}

void allow_other_axis_order(StepPair& pair) {
  if (!has_other_axis_order(pair)) return;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    if (node.record->kind == RecordKind::kUpdate) continue;
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = pair.leaf(port);
      if (leaf.tensor == nullptr || pair.is_target_only(port)) continue;
      const TensorInfo& golden = *pair.golden_leaf(port)->tensor;
      Measurement& measured = pair.cell(port).measurement;
      // A call may have flattened the axes, but what a module takes or returns shows them.
      const bool may_be_reordered =
          node.record->kind == RecordKind::kCall || is_permuted(leaf.tensor->shape, golden.shape);
      if (may_be_reordered && measured.error() > kUnrelated && parameter_name(node, leaf).empty())
        measured = measure_in_any_order(*leaf.tensor, golden);
    }
  }
}

bool is_activated_in_one(const StepPair& pair, size_t node) {
  const Node* golden = node == kNone ? nullptr : pair.golden_node(node);
  return golden != nullptr && applies_activation(pair.target, pair.target[node]) !=
                                  applies_activation(pair.golden, *golden);
}

}  // namespace tensorprobe
