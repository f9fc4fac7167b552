#include "tensorprobe/compare/circumstances.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/precision.h"
#include "tensorprobe/recording/compiled_names.h"

namespace tensorprobe {
namespace {

constexpr double kMostRoundings = 20;

bool is_close(const Measurement& measured, double rounding, double least_size) {
  return measured.method >= Method::kSketch && measured.mismatch == Mismatch::kNo &&
         measured.distance <= kMostRoundings * rounding * std::max(measured.size, least_size);
}

bool is_padding_mask(const Leaf& leaf) {
  const TensorInfo* mask = leaf.tensor;
  return mask != nullptr && !leaf.is_output && rounding_of(*mask) == 0 && mask->shape.size() > 1 &&
         mask->min && mask->max && to_double(*mask->min) == 0 && to_double(*mask->max) == 1;
}

}  // namespace

bool is_model_output(const Record& record) {
  return record.kind == RecordKind::kOutputs ||
         (record.kind == RecordKind::kModule && record.parent.empty() && record.module.empty());
}

bool may_heal(const StepPair& pair, Port port) {
  const Node& node = pair.target[port.node];
  const Mismatch mismatch = pair.cell(port).measurement.mismatch;
  return (mismatch == Mismatch::kMask || mismatch == Mismatch::kNonFinite ||
          underflows(pair, port)) &&
         pair.cell(port).measurement.method >= Method::kSketch &&
         pair.leaf(port).tensor->nan_count + pair.golden_leaf(port)->tensor->nan_count == 0 &&
         node.record->phase == Phase::kForward && node.family != Family::kCollective &&
         !is_model_output(*node.record) && !node.is_outside_modules() &&
         (pair.leaf(port).is_output || node.producers[port.leaf]);
}

bool gradients_agree(const StepPair& pair, double rounding) {
  constexpr double kCancelled = 1e-3;  // Beside the largest gradient.
  std::vector<Port> gradients;
  double largest = 0;
  bool has_modules = false;
  for (size_t node = 0; node < pair.target.size(); ++node) {
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      const Leaf& leaf = pair.leaf(port);
      if (leaf.tensor == nullptr) continue;
      const Record& record = *pair.target[node].record;
      // One run's module may return more, such as the weights of its attention.
      const Leaf* golden = pair.golden_leaf(port);
      const bool enters_module = record.kind == RecordKind::kModule && record.is_gradient &&
                                 !leaf.is_output && golden != nullptr && golden->tensor != nullptr;
      if (!enters_module && !is_parameter_gradient(pair.target[node], leaf)) continue;
      gradients.push_back(port);
      has_modules = has_modules || enters_module;
      largest = std::max(largest, rms_of(*leaf.tensor));
    }
  }
  return has_modules && largest > 0 && std::ranges::all_of(gradients, [&](Port port) {
           const double least = kCancelled * largest * std::sqrt(count_of(*pair.leaf(port).tensor));
           return is_close(pair.cell(port).measurement, rounding, least);
         });
}

bool padded_outputs_agree(const StepPair& pair, double rounding) {
  bool has_padding = false;
  bool has_outputs = false;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    if (node.record->is_gradient) return false;
    const bool is_output = is_model_output(*node.record);
    if (!is_output && node.record->kind != RecordKind::kInputs) continue;
    has_padding = has_padding || std::ranges::any_of(node.leaves, is_padding_mask);
    for (Port port{index, 0}; is_output && port.leaf < node.leaves.size(); ++port.leaf) {
      if (!pair.leaf(port).is_output || pair.leaf(port).tensor == nullptr) continue;
      if (!is_close(pair.cell(port).measurement, rounding, 0)) return false;
      has_outputs = true;
    }
  }
  return has_padding && has_outputs;
}

bool shows_all_uses(const Graph& graph) {
  const Trace& trace = graph.trace();
  const auto is_linked = [](const Node& node) {
    for (size_t leaf = 0; leaf < node.leaves.size(); ++leaf) {
      const TensorInfo* tensor = node.leaves[leaf].tensor;
      if (tensor != nullptr && !tensor->producer.empty() && !node.producers[leaf]) return false;
    }
    return node.record->has_inputs && node.record->has_outputs;
  };
  return trace.is_ours && trace.level != "L0" && trace.problems.empty() &&
         std::ranges::any_of(trace.records, is_model_output) &&
         std::ranges::all_of(graph.nodes(), is_linked);
}

const Graph* run_without_calls(const StepPair& pair) {
  if (!pair.has_mindspore()) return nullptr;
  const auto has_calls = [](const Graph& graph) {
    return std::ranges::any_of(graph.nodes(), [](const Node& node) {
      return node.record->kind == RecordKind::kCall && !node.is_outside_modules() &&
             !names_compiled_graph(node.record->name);
    });
  };
  const auto has_modules = [](const Graph& graph) {
    return std::ranges::any_of(
        graph.nodes(), [](const Node& node) { return node.record->kind == RecordKind::kModule; });
  };
  const bool has_target_calls = has_calls(pair.target);
  if (has_target_calls == has_calls(pair.golden)) return nullptr;
  const Graph& other = has_target_calls ? pair.golden : pair.target;
  return has_modules(other) ? &other : nullptr;
}

bool takes_other_integers(const StepPair& pair, size_t node) {
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Json* argument = pair.leaf(port).argument;
    if (argument == nullptr || !pair.cell(port).measurement.differs) continue;
    const Json& value = (*argument)["value"];
    if (value.integer() != nullptr || value.array() != nullptr) return true;
  }
  return false;
}

bool differs_only_by_distance(const StepPair& pair, size_t node, bool with_outputs) {
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Leaf& leaf = pair.leaf(port);
    const Cell& cell = pair.cell(port);
    if (leaf.is_output && !with_outputs) continue;
    if (leaf.tensor == nullptr) {
      const Leaf* golden = pair.golden_leaf(port);
      if (golden != nullptr && golden->tensor != nullptr) return false;
    } else if (cell.measurement.method < Method::kSketch || cell.outcome == Outcome::kCause ||
               cell.measurement.mismatch != Mismatch::kNo ||
               (cell.measurement.differs && rounding_of(*leaf.tensor) == 0)) {
      return false;
    }
  }
  return true;
}

bool overflows_by_scaling(const Graph& graph) {
  const auto has_overflowed = [](const Leaf& leaf) {
    return leaf.tensor != nullptr && leaf.tensor->nan_count + leaf.tensor->inf_count > 0;
  };
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.subject.ends_with("_non_finite_check_and_unscale_") &&
           std::ranges::any_of(node.leaves, has_overflowed);
  });
}

}  // namespace tensorprobe
