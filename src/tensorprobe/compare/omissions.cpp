#include "tensorprobe/compare/omissions.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "tensorprobe/compare/explain.h"
#include "tensorprobe/recording/compiled_names.h"

namespace tensorprobe {
namespace {

using Filter = bool (*)(const Node&, const Leaf&);

bool is_anything(const Node& /*node*/, const Leaf& /*leaf*/) { return true; }

bool is_updated(const Node& node, const Leaf& leaf) {
  return node.record->kind == RecordKind::kUpdate && is_parameter_gradient(node, leaf);
}

bool is_zero(const TensorInfo& tensor) {
  return tensor.max && tensor.min && to_double(*tensor.max) == 0 && to_double(*tensor.min) == 0;
}

std::set<std::string> parameters_where(const Graph& graph, const Renaming& paths, Filter filter) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    for (const Leaf& leaf : node.leaves) {
      const std::string name = filter(node, leaf) ? parameter_name(node, leaf) : "";
      if (!name.empty()) names.insert(paths(name));
    }
  }
  return names;
}

bool is_whole_training_step(const Graph& graph) {
  return graph.trace().problems.empty() && std::ranges::any_of(graph.nodes(), [](const Node& node) {
           return node.record->is_gradient;
         });
}

struct Omission {
  size_t node;
  std::string parameter;
};

std::optional<Omission> first_omission(const StepPair& pair, bool target_lacks, Filter filter) {
  const Graph& has = target_lacks ? pair.golden : pair.target;
  const Graph& lacks = target_lacks ? pair.target : pair.golden;
  const Renaming& has_paths =
      target_lacks ? pair.alignment.golden_paths : pair.alignment.target_paths;
  const Renaming& paths = target_lacks ? pair.alignment.target_paths : pair.alignment.golden_paths;
  if (!is_whole_training_step(lacks)) return std::nullopt;
  std::optional<std::set<std::string>> known;
  const std::set<std::string> present = parameters_where(lacks, paths, filter);
  for (size_t index = 0; index < has.size(); ++index) {
    for (const Leaf& leaf : has[index].leaves) {
      std::string name = filter(has[index], leaf) ? parameter_name(has[index], leaf) : "";
      if (name.empty() || present.contains(has_paths(name))) continue;
      // MindSpore gives zeros to a parameter that PyTorch gives no gradient.
      if (has.is_mindspore() && !lacks.is_mindspore() && is_zero(*leaf.tensor)) continue;
      if (!known) known = parameters_where(lacks, paths, is_anything);
      if (known->contains(has_paths(name))) return Omission{index, std::move(name)};
    }
  }
  return std::nullopt;
}

// At level L1 a parameter's gradient is on record only if an optimizer's step is.
bool shows_gradients(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const RecordKind kind = node.record->kind;
    return kind == RecordKind::kParameterGradients || kind == RecordKind::kUpdate;
  });
}

// An optimizer inside a compiled graph has no records.
bool hides_updates(const Graph& graph) {
  const auto is_compiled = [](const Node& node) { return names_compiled_graph(node.record->name); };
  const auto is_update = [](const Node& node) { return node.record->kind == RecordKind::kUpdate; };
  return std::ranges::any_of(graph.nodes(), is_compiled) &&
         std::ranges::none_of(graph.nodes(), is_update);
}

std::optional<Finding> find_in(const StepPair& pair, bool of_gradient, bool target_lacks) {
  const Graph& has = target_lacks ? pair.golden : pair.target;
  const Graph& lacks = target_lacks ? pair.target : pair.golden;
  if (of_gradient ? !shows_gradients(lacks) : !lacks.trace().is_ours) return std::nullopt;
  if (!of_gradient && hides_updates(lacks)) return std::nullopt;
  const auto omission =
      first_omission(pair, target_lacks, of_gradient ? is_parameter_gradient : is_updated);
  if (!omission) return std::nullopt;
  Finding finding = finding_at(
      pair, has, omission->node,
      of_gradient ? FindingKind::kMissingGradient : FindingKind::kOptimizer,
      fmt::format("{} gets {} in the {}, and none in the {}.", omission->parameter,
                  of_gradient ? "a gradient" : "an update", target_lacks ? "golden run" : "target",
                  target_lacks ? "target" : "golden run"));
  finding.phase = of_gradient ? Phase::kBackward : Phase::kOptimizer;
  finding.error_out = 1;
  return finding;
}

// A checkpoint makes its calls twice, and the first time without gradients.
bool is_made_again(const Graph& graph, const std::vector<size_t>& counterparts, size_t call) {
  for (size_t index = call + 1; index < graph.size(); ++index) {
    if (counterparts[index] == kNone && graph[index].source->code == graph[call].source->code &&
        graph[index].subject == graph[call].subject && !graph[index].record->is_gradient) {
      return true;
    }
  }
  return false;
}

// msprobe may have no record of a parameter's gradient, but it says which inputs require one.
std::optional<Finding> find_untracked_input(const StepPair& pair) {
  if (!is_whole_training_step(pair.target) || !is_whole_training_step(pair.golden))
    return std::nullopt;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    const Node* other = pair.golden_node(index);
    if (node.record->is_gradient) break;
    if (other == nullptr || node.record->kind != RecordKind::kCall ||
        node.subject != other->subject || node.source->code.empty() ||
        node.source->code != other->source->code) {
      continue;
    }
    for (const size_t leaf : float_inputs(node)) {
      const Leaf* golden = pair.golden_leaf({index, leaf});
      const std::optional<bool> own = node.leaves[leaf].tensor->requires_grad;
      if (!own || golden == nullptr || golden->tensor == nullptr ||
          golden->tensor->requires_grad.value_or(*own) == *own) {
        continue;
      }
      const Alignment& alignment = pair.alignment;
      if (*own ? is_made_again(pair.golden, alignment.target_of, alignment.golden_of[index])
               : is_made_again(pair.target, alignment.golden_of, index)) {
        return std::nullopt;
      }
      Finding finding = finding_at(
          pair, pair.target, index, FindingKind::kMissingGradient,
          fmt::format(
              "Its {} requires a gradient only in the {}. Look for a detach, a no_grad or a "
              "frozen weight.",
              node.leaves[leaf].slot, *own ? "target" : "golden run"));
      finding.phase = Phase::kBackward;
      finding.error_out = 1;
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> find_omission(const StepPair& pair) {
  if (!pair.are_both_ours()) {
    if (auto finding = find_untracked_input(pair)) return finding;
  }
  for (const bool of_gradient : {true, false}) {
    for (const bool target_lacks : {true, false}) {
      if (auto finding = find_in(pair, of_gradient, target_lacks)) return finding;
    }
  }
  return std::nullopt;
}

}  // namespace tensorprobe
