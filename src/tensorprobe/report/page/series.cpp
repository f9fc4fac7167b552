#include "tensorprobe/report/page/series.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/nan/non_finite.h"
#include "tensorprobe/report/page/marks.h"
#include "tensorprobe/report/page/statistics.h"

namespace tensorprobe::page {
namespace {

// A module's result, or the gradient of that. A scalar, such as a loss, is the last choice.
Port boundary_tensor(const Rows& rows, size_t row, bool is_gradient) {
  if (row == kNone || rows.is_golden_only(row) || rows[row].record->is_gradient != is_gradient)
    return {};
  const Node& node = rows[row];
  Port found;
  for (Port port{row, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = node.leaves[port.leaf];
    if (leaf.tensor == nullptr || leaf.is_output == is_gradient || rounding_of(*leaf.tensor) == 0)
      continue;
    if (!leaf.tensor->shape.empty()) return port;
    if (!found) found = port;
  }
  return found;
}

// Of a module without a record, it is its last call's.
Port boundary_within(const Rows& rows, const ModelTree& tree, size_t branch, bool is_gradient) {
  const size_t inside = tree[branch].end - branch - 1;
  for (size_t at = 1; at <= inside; ++at) {
    const Branch& call = tree[is_gradient ? branch + at : tree[branch].end - at];
    if (const Port port = boundary_tensor(rows, call.row, is_gradient)) return port;
  }
  return {};
}

void add_modules(const Rows& rows, const ModelTree& tree, Series& series) {
  for (size_t at = 0; at < tree.size(); ++at) {
    const Branch& branch = tree[at];
    const bool is_gradient = branch.pass == PassKind::kBackward;
    const bool has_record = branch.row != kNone;
    if (branch.depth == 0 || (branch.pass != PassKind::kForward && !is_gradient) ||
        (has_record && rows[branch.row].record->kind != RecordKind::kModule)) {
      continue;
    }
    const Port port = has_record ? boundary_tensor(rows, branch.row, is_gradient)
                                 : boundary_within(rows, tree, at, is_gradient);
    if (!port) continue;
    const std::string_view module = has_record ? rows[branch.row].record->module : branch.module;
    series.try_emplace({module, is_gradient ? "gradient of output" : "output"}, port);
  }
}

void add_parameters(const Graph& graph, size_t index, Series& series) {
  const Node& node = graph[index];
  const std::string& module = node.record->module;
  const auto add = [&](const std::string& what, Port port) {
    const bool is_update = node.record->kind == RecordKind::kUpdate;
    std::string name = is_update ? std::string(node.subject) : parameter_name(node, graph[port]);
    if (!module.empty() && name.starts_with(module + ".")) name.erase(0, module.size() + 1);
    series.try_emplace({module, what + name}, port);
  };
  for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
    const Leaf& leaf = graph[port];
    if (leaf.tensor == nullptr) continue;
    if (is_parameter_gradient(node, leaf)) {
      add("gradient of ", port);
    } else if (node.record->kind == RecordKind::kUpdate ? leaf.slot == "input.0"
                                                        : leaf.slot.starts_with("parameters.")) {
      add("", port);
    }
  }
}

// The last number with a gradient that is computed before the first backward record.
void add_loss(const Graph& graph, Series& series) {
  Port loss;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    if (node.record->is_gradient) {
      if (loss) series.try_emplace({"", "loss"}, loss);
      return;
    }
    const size_t result = first_result(node);
    const TensorInfo* tensor = result == kNone ? nullptr : node.leaves[result].tensor;
    if (tensor != nullptr && tensor->shape.empty() && tensor->requires_grad == true)
      loss = {index, result};
  }
}

}  // namespace

Series find_series(const Rows& rows, const ModelTree& tree) {
  Series series;
  const Graph& graph = rows.target();
  add_modules(rows, tree, series);
  add_loss(graph, series);
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    if (node.record->kind == RecordKind::kSaved && first_result(node) != kNone)
      series.try_emplace({"", std::string(node.subject)}, Port{index, first_result(node)});
    if (node.record->kind != RecordKind::kCall) add_parameters(graph, index, series);
  }
  return series;
}

double gradient_norm(const Graph& graph) {
  // An update has the sum over all backward passes, and a module's record the share of one.
  for (const RecordKind kind : {RecordKind::kUpdate, RecordKind::kParameterGradients}) {
    std::optional<double> squares;
    for (const Node& node : graph.nodes()) {
      if (node.record->kind != kind) continue;
      for (const Leaf& leaf : node.leaves) {
        if (leaf.tensor == nullptr || !is_parameter_gradient(node, leaf) ||
            !has_values(*leaf.tensor))
          continue;
        if (non_finite_of(*leaf.tensor)) return std::numeric_limits<double>::infinity();
        squares = squares.value_or(0) + std::pow(norm_of(*leaf.tensor), 2);
      }
    }
    if (squares) return std::sqrt(*squares);
  }
  return kUnknown;
}

void pack_series(const Rows& rows, const Series& series, Packer& out) {
  const StepPair* pair = rows.pair();
  out.count(series.size());
  for (const auto& [key, port] : series) {
    out.word(key.first);
    out.word(key.second);
    const Leaf* golden = pair != nullptr ? pair->golden_leaf(port) : nullptr;
    pack_statistics(rows.target()[port].tensor, golden != nullptr ? golden->tensor : nullptr, false,
                    out);
    const bool is_measured = golden != nullptr && pair->cell(port).measurement.is_known();
    out.estimate(is_measured ? pair->cell(port).measurement.error() : kUnknown);
  }
}

}  // namespace tensorprobe::page
