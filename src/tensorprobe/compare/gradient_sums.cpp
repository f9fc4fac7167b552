#include "tensorprobe/compare/gradient_sums.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

bool is_sum_of(const Graph& graph, std::span<const Port> parts, const TensorInfo& total) {
  if (parts.empty() || total.sketch.empty()) return false;
  Sketch sum{};
  double rounding = 0;
  double excess = to_double(total.mean.value_or(0.0));
  bool has_same_indices = true;
  for (const Port port : parts) {
    const TensorInfo& part = *graph[port].tensor;
    if (part.sketch.size() != sum.size()) return false;
    std::ranges::transform(sum, part.sketch, sum.begin(), std::plus());
    excess -= to_double(part.mean.value_or(0.0));
    has_same_indices = has_same_indices && part.placement == total.placement;
    rounding +=
        std::max(rounding_of(part), rounding_of(total)) * std::max(norm_of(part), norm_of(total));
  }
  // A tensor may come to be known as a shard between two of its uses. Means add up all the same.
  if (!has_same_indices) return std::abs(excess) * std::sqrt(count_of(total)) <= 2 * rounding;
  return sketch_distance(sum, total.sketch) <= 2 * rounding;
}

// The gradients that calls have passed back so far.
class Shares {
 public:
  explicit Shares(const Graph& graph) : graph_(graph) {}

  std::vector<Port> visit(Port port) {
    const Node& node = graph_[port.node];
    const Leaf& leaf = graph_[port];
    if (is_parameter_gradient(node, leaf)) return take(port, parameter_name(node, leaf));
    if (!node.record->is_gradient) return accumulated(port);
    const Port tensor = differentiated(graph_, port);
    if (!tensor) return {};
    const Port origin = graph_[tensor.node].producers[tensor.leaf];
    const bool is_module = node.record->kind == RecordKind::kModule;
    if (!leaf.is_output) return of_tensors_[origin && is_module ? origin : tensor];
    if (is_module) {
      std::vector<Port> inner = origin ? of_tensors_[origin] : std::vector<Port>();
      std::erase_if(inner, [&](Port share) {
        return !is_inside(graph_[share.node].record->module, node.record->module);
      });
      return inner;
    }
    const std::string& parameter = graph_[tensor].tensor->parameter;
    if (!parameter.empty()) {
      of_parameters_[parameter].push_back(port);
    } else if (origin) {
      of_tensors_[origin].push_back(port);
    }
    return {};
  }

 private:
  // The training loop may take a gradient of several backward passes, as when it clips it.
  std::vector<Port> accumulated(Port port) const {
    const Node& node = graph_[port.node];
    const TensorInfo& tensor = *graph_[port].tensor;
    if (node.record->kind != RecordKind::kCall || !node.is_outside_modules() ||
        graph_[port].is_output || node.producers[port.leaf] || !tensor.parameter.empty() ||
        !(norm_of(tensor) > 0)) {
      return {};
    }
    for (const auto& [parameter, passes] : of_passes_) {
      const bool fits = passes.size() > 1 && graph_[passes[0]].tensor->shape == tensor.shape;
      if (fits && is_sum_of(graph_, passes, tensor)) return passes;
    }
    return {};
  }

  // A module's record has the gradient of one backward pass, and an update that of all.
  std::vector<Port> take(Port port, const std::string& parameter) {
    std::vector<Port>& shares = of_parameters_[parameter];
    std::vector<Port>& passes = of_passes_[parameter];
    if (graph_[port.node].record->kind == RecordKind::kUpdate) {
      std::vector<Port> all = std::exchange(passes, {});
      if (all.empty()) all = shares;
      shares.clear();
      return all;
    }
    passes.push_back(port);
    return std::exchange(shares, {});
  }

  const Graph& graph_;
  std::map<Port, std::vector<Port>> of_tensors_;
  std::map<std::string, std::vector<Port>> of_parameters_;
  std::map<std::string, std::vector<Port>> of_passes_;
};

}  // namespace

GradientSums::GradientSums(const Graph& graph) : graph_(graph) {
  if (!graph.trace().is_ours) return;
  Shares shares(graph);
  for (size_t node = 0; node < graph.size(); ++node) {
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      if (graph[port].tensor == nullptr) continue;
      std::vector<Port> found = shares.visit(port);
      if (!found.empty()) addends_[port] = std::move(found);
    }
  }
}

std::span<const Port> GradientSums::addends(Port gradient) const {
  const auto found = addends_.find(gradient);
  return found == addends_.end() ? std::span<const Port>() : found->second;
}

bool GradientSums::adds_up(Port gradient) const {
  return is_sum_of(graph_, addends(gradient), *graph_[gradient].tensor);
}

}  // namespace tensorprobe
