#include "tensorprobe/compare/omissions.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "tensorprobe/compare/explain.h"

namespace tensorprobe {
namespace {

using Filter = bool (*)(const Node&, const Leaf&);

bool is_anything(const Node& /*node*/, const Leaf& /*leaf*/) { return true; }

bool is_updated(const Node& node, const Leaf& leaf) {
  return node.record->kind == RecordKind::kUpdate && is_parameter_gradient(node, leaf);
}

std::set<std::string> parameters_where(const Graph& graph, const Renaming& paths, Filter filter) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    for (const Leaf& leaf : node.leaves) {
      if (filter(node, leaf)) names.insert(paths(parameter_name(node, leaf)));
    }
  }
  names.erase("");
  return names;
}

bool is_whole_training_step(const Graph& graph) {
  return graph.trace().is_ours && graph.trace().problems.empty() &&
         std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.record->is_gradient; });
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
  const std::set<std::string> known = parameters_where(lacks, paths, is_anything);
  const std::set<std::string> present = parameters_where(lacks, paths, filter);
  for (size_t index = 0; index < has.size(); ++index) {
    for (const Leaf& leaf : has[index].leaves) {
      std::string name = filter(has[index], leaf) ? parameter_name(has[index], leaf) : "";
      const std::string plain = has_paths(name);
      if (known.contains(plain) && !present.contains(plain))
        return Omission{index, std::move(name)};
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

std::optional<Finding> find_in(const StepPair& pair, bool of_gradient, bool target_lacks) {
  const Graph& has = target_lacks ? pair.golden : pair.target;
  const Graph& lacks = target_lacks ? pair.target : pair.golden;
  if (of_gradient && !shows_gradients(lacks)) return std::nullopt;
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

}  // namespace

std::optional<Finding> find_omission(const StepPair& pair) {
  for (const bool of_gradient : {true, false}) {
    for (const bool target_lacks : {true, false}) {
      if (auto finding = find_in(pair, of_gradient, target_lacks)) return finding;
    }
  }
  return std::nullopt;
}

}  // namespace tensorprobe
