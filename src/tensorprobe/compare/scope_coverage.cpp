#include "tensorprobe/compare/scope_coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/compare/scope_matching.h"

namespace tensorprobe {
namespace {

using Labels = std::set<ScopeLabel>;

std::optional<ScopeLabel> shown_label(const StepPair& pair, size_t side, size_t index) {
  const Node& node = graph_at(pair, side)[index];
  const auto is_tensor = [](const Leaf& leaf) { return leaf.tensor != nullptr; };
  if (std::ranges::none_of(node.leaves, is_tensor)) return std::nullopt;
  return label_of(node, side == 0 ? pair.alignment.target_paths : pair.alignment.golden_paths);
}

// Of the records that have tensors.
Labels labels_of(const StepPair& pair, size_t side) {
  Labels labels;
  for (size_t index = 0; index < graph_at(pair, side).size(); ++index) {
    if (const std::optional<ScopeLabel> label = shown_label(pair, side, index))
      labels.insert(*label);
  }
  return labels;
}

std::string listed(const Labels& labels) {
  constexpr size_t kShown = 4;
  std::vector<std::string> names;
  for (const ScopeLabel& label : labels) {
    if (names.size() < kShown) names.push_back(label.name.empty() ? "the model" : label.name);
  }
  return fmt::format(
      "{}{}", fmt::join(names, ", "),
      labels.size() > kShown ? fmt::format(" and {} more", labels.size() - kShown) : "");
}

// The engine's names, by how they were compared.
struct Compared {
  Labels measured;
  Labels in_any_order;  // By statistics alone, where sketches might have been.
  Labels in_part;       // It has calls, or results, of which the other run has no like.
};

Compared compared_names(const StepPair& pair, size_t side) {
  const Graph& engine = graph_at(pair, side);
  Compared compared;
  std::vector<bool> is_covered(engine.size());
  for (const ScopeMatch& match : match_scopes(pair.target, pair.golden, pair.alignment)) {
    const size_t own = match[side].back();
    const std::optional<ScopeLabel> label = shown_label(pair, side, own);
    if (!label) continue;
    bool has_result = first_result(engine[own]) == kNone;
    const size_t node = match[0].back();
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      const Measurement& measured = pair.cell(port).measurement;
      if (!measured.is_known() || pair.leaf(port).tensor == nullptr) continue;
      compared.measured.insert(*label);
      has_result = has_result || pair.leaf(port).is_output;
      if (measured.method == Method::kStatistics && pair.are_both_ours() && measured.size > 0)
        compared.in_any_order.insert(*label);
    }
    for (const size_t piece : match[side]) is_covered[piece] = has_result;
  }
  for (size_t index = 0; index < engine.size(); ++index) {
    const std::optional<ScopeLabel> label = shown_label(pair, side, index);
    if (label && !is_covered[index] && compared.measured.contains(*label))
      compared.in_part.insert(*label);
  }
  return compared;
}

void note_once(std::vector<Remark>& remarks, const Labels& labels, const std::string& sentence) {
  if (!labels.empty())
    remarks.push_back({sentence, fmt::format("{}: {}.", sentence, listed(labels))});
}

// Merging takes them for calls of a training loop.
void miss_loose_values(const StepPair& pair, std::vector<Remark>& remarks) {
  for (size_t side = 0; side < 2 && pair.merged; ++side) {
    if (!is_native(graph_at(pair, side)) || pair.merged->sides[side].loop_calls == 0) continue;
    remarks.push_back(
        {{},
         fmt::format("In step {}, the native run saves values outside all scopes, which "
                     "are left out when ranks are merged. Open a scope with an empty "
                     "name around all of the step.",
                     pair.step),
         true});
  }
}

}  // namespace

void weigh_scopes(const StepPair& pair, std::vector<Remark>& remarks) {
  miss_loose_values(pair, remarks);
  const size_t side = engine_side(pair.target);
  const Labels own = labels_of(pair, side);
  const Labels others = labels_of(pair, 1 - side);
  const Compared compared = compared_names(pair, side);
  Labels alone;
  std::ranges::set_difference(own, compared.measured, std::inserter(alone, alone.end()));
  // PyTorch records either modules or saved values, and an engine both.
  const auto missed = std::ranges::count_if(alone, [&](const ScopeLabel& label) {
    return std::ranges::count(others, label.is_saved, &ScopeLabel::is_saved) > 0;
  });
  const auto common = std::ssize(compared.measured);
  const auto fewer = std::min(common + missed, std::ssize(others));
  if (common == 0 || 2 * common < fewer) {
    const bool needs_level = others.empty() && !is_native(graph_at(pair, 1 - side));
    std::string problem = fmt::format(
        "Too little in common to judge step {}, rank {}: of the native run's {} with tensors, {} "
        "could be compared. {}",
        pair.step, pair.rank, counted(own.size(), "name"), common,
        needs_level ? "Record the other run at level L0 or mix, or with save() at level debug."
        : own.empty() || others.empty()
            ? "A run has no tensors."
            : fmt::format("It has {}; the other run has {}.", listed(alone), listed(others)));
    remarks.push_back({{}, std::move(problem), true});
    return;
  }
  note_once(remarks, alone,
            "These were not compared, since the other run has no tensor of their name and size");
  note_once(remarks, compared.in_part,
            "These were compared only in part, since the runs differ in their calls or sizes");
  note_once(remarks, compared.in_any_order,
            "These are in pieces or have another order of axes, and were compared by statistics, "
            "which miss a wrong order");
}

}  // namespace tensorprobe
