#include "tensorprobe/compare/graph.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "tensorprobe/base/allocator.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/noise/vocabulary.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

constexpr std::string_view kParameterSlot = "parameters.";

// The results so far, by the name that a tensor has for its producer.
class Results {
 public:
  explicit Results(size_t records) : ports_(2 * records, &memory_) {}

  // Finds the producers of a node's tensors, and enters its results.
  void link(Node& node, size_t index) {
    for (size_t leaf = 0; leaf < node.leaves.size(); ++leaf) {
      const TensorInfo* tensor = node.leaves[leaf].tensor;
      if (tensor == nullptr || tensor->producer.empty()) continue;
      const auto found = ports_.find(tensor->producer);
      if (found != ports_.end()) node.producers[leaf] = found->second;
    }
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = node.leaves[port.leaf];
      if (leaf.is_output && leaf.tensor != nullptr)
        ports_[name_of(node.record->name, leaf.slot)] = port;
    }
  }

 private:
  std::string_view name_of(std::string_view record, std::string_view slot) {
    const size_t size = record.size() + 1 + slot.size();
    char* name = static_cast<char*>(memory_.allocate(size, 1));
    name[record.copy(name, record.size())] = '.';
    slot.copy(name + record.size() + 1, slot.size());
    return {name, size};
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, Port> ports_;
};

}  // namespace

std::string_view Node::recorded_subject() const { return parse_name(record->name).subject; }

const Graph::Subject& Graph::subject_of(const Record& record, const Mappings* mappings) {
  const auto [entry, is_new] = subjects_.try_emplace(parse_name(record.name).subject);
  if (is_new) {
    const bool is_of_user = record.kind == RecordKind::kUpdate || record.kind == RecordKind::kSaved;
    std::string name(mappings != nullptr ? mappings->golden_subject(entry->first) : entry->first);
    if (!is_of_user) name = common_subject(name, is_mindspore() || name != entry->first);
    entry->second = {name, operation_name(name), family_of(name)};
  }
  return entry->second;
}

Graph::Graph(Trace trace, const Mappings* mappings) : trace_(std::move(trace)), sources_(1) {
  for (const Frames& frames : trace_.stacks) sources_.push_back(source_line(frames));

  std::unordered_map<std::string_view, size_t> module_numbers;
  Results results(trace_.is_ours ? trace_.records.size() : 0);
  nodes_.reserve(trace_.records.size());
  for (const Record& record : trace_.records) {
    expect_heap_growth(nodes_.size());
    const Subject& subject = subject_of(record, mappings);
    Node node{
        &record,        &sources_[record.stack < 0 ? 0 : static_cast<size_t>(record.stack) + 1],
        subject.name,   subject.operation,
        subject.family, leaves(record)};
    node.is_mindspore = is_mindspore();
    node.producers.resize(node.leaves.size());
    if (trace_.is_ours) results.link(node, nodes_.size());
    node.module = module_numbers.try_emplace(record.module, modules_.size()).first->second;
    if (node.module == modules_.size()) modules_.emplace_back(record.module);
    if (const size_t forward = trace_.links[nodes_.size()].forward;
        forward < nodes_.size() && record.is_gradient && !trace_.records[forward].is_gradient)
      node.forward = forward;
    nodes_.push_back(std::move(node));
  }
  for (const Trace::Links& links : trace_.links) {
    if (links.parent < nodes_.size()) nodes_[links.parent].has_children = true;
  }
}

std::vector<size_t> float_inputs(const Node& node) {
  std::vector<size_t> found;
  for (size_t index = 0; index < node.leaves.size(); ++index) {
    const Leaf& leaf = node.leaves[index];
    if (!leaf.is_output && leaf.tensor != nullptr && rounding_of(*leaf.tensor) > 0) {
      found.push_back(index);
    }
  }
  return found;
}

size_t first_result(const Node& node) {
  const auto found = std::ranges::find_if(
      node.leaves, [](const Leaf& leaf) { return leaf.is_output && leaf.tensor != nullptr; });
  return found == node.leaves.end() ? kNone : static_cast<size_t>(found - node.leaves.begin());
}

Port differentiated(const Graph& graph, Port gradient) {
  const Node& node = graph[gradient.node];
  if (node.forward == kNone || !graph.trace().is_ours) return {};
  const bool of_input = node.leaves[gradient.leaf].is_output;
  size_t position = gradient.leaf - (of_input ? node.record->args.size() : 0);
  const std::vector<Leaf>& leaves = graph[node.forward].leaves;
  for (size_t index = 0; index < leaves.size(); ++index) {
    const Leaf& leaf = leaves[index];
    // A NumPy array has no requires_grad, and no place among the gradients.
    const bool has_place = leaf.tensor != nullptr && leaf.tensor->requires_grad.has_value();
    if (has_place && leaf.is_output != of_input && position-- == 0) return {node.forward, index};
  }
  return {};
}

bool is_inside(std::string_view path, std::string_view module) {
  return module.empty() || path == module ||
         (path.starts_with(module) && path[module.size()] == '.');
}

bool is_parameter_gradient(const Node& node, const Leaf& leaf) {
  return node.record->kind == RecordKind::kParameterGradients ||
         (node.record->kind == RecordKind::kUpdate && leaf.slot == "input.1");
}

bool is_unnamed_weight(const Graph& graph, Port input) {
  const Node& node = graph[input.node];
  const Leaf& leaf = graph[input];
  if (graph.trace().is_ours || node.record->kind != RecordKind::kCall || node.record->is_gradient ||
      leaf.is_output || leaf.tensor->requires_grad != true) {
    return false;
  }
  const size_t axes = leaf.tensor->shape.size();
  return axes == 1 || (multiplies_matrices(node.family) &&
                       input.leaf == (node.family == Family::kAddProduct ? 2 : 1) &&
                       (axes == 2 || plain_name(node.subject).starts_with("conv")));
}

std::string parameter_name(const Node& node, const Leaf& leaf) {
  const Record& record = *node.record;
  if (leaf.tensor == nullptr) return {};
  if (record.kind == RecordKind::kUpdate && leaf.slot.starts_with("input.")) {
    return std::string(node.subject);
  }
  if (!leaf.tensor->parameter.empty()) return leaf.tensor->parameter;
  const std::string prefix = record.module.empty() ? "" : record.module + ".";
  if (record.kind == RecordKind::kParameterGradients) return prefix + leaf.slot;
  if (leaf.slot.starts_with(kParameterSlot))
    return prefix + leaf.slot.substr(kParameterSlot.size());
  return {};
}

}  // namespace tensorprobe
