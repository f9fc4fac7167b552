#include "tensorprobe/compare/explain_calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "tensorprobe/compare/difference_text.h"

namespace tensorprobe {
namespace {

using enum FindingKind;

// The calls without a counterpart that lead to a tensor, in order, within the last one's module.
std::vector<size_t> own_calls(const Graph& graph, const std::vector<size_t>& counterparts,
                              Port from) {
  std::set<size_t, std::greater<>> found;
  if (from && counterparts[from.node] == kNone) found.insert(from.node);
  for (const size_t index : found) {  // What is inserted is smaller, and so is still to come.
    for (const Port producer : graph[index].producers) {
      if (producer && counterparts[producer.node] == kNone &&
          graph[producer.node].record->module == graph[from.node].record->module) {
        found.insert(producer.node);
      }
    }
  }
  return {found.rbegin(), found.rend()};
}

// A reshape, or a dropout that is off, is not to blame for what it is handed.
Port before_copies(const Graph& graph, const std::vector<size_t>& counterparts, Port from) {
  while (from && counterparts[from.node] == kNone && !graph[from.node].record->is_gradient) {
    const Port before = graph[from.node].producers[0];
    if (!before || graph[before].tensor->sketch != graph[from].tensor->sketch) break;
    from = before;
  }
  return from;
}

std::string call_list(const Graph& graph, const std::vector<size_t>& calls) {
  constexpr size_t kShown = 4;
  std::vector<std::string_view> names;
  for (const size_t call : calls) {
    const std::string_view name = short_name(graph[call]);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  const bool is_cut = names.size() > kShown;
  if (is_cut) names.resize(kShown);
  return fmt::format("{}{}", fmt::join(names, ", "), is_cut ? ", ..." : "");
}

// The first of these calls that computes in a dtype that the other run never has.
std::optional<Finding> explain_stray_dtype(const StepPair& pair, const Precision& precision,
                                           const Graph& graph, const std::vector<size_t>& calls,
                                           const std::string& how) {
  for (const size_t call : calls) {
    const std::string dtype = precision.stray_dtype(graph[call]);
    if (dtype.empty()) continue;
    const bool is_target = &graph == &pair.target;
    return finding_at(
        pair, graph, call, kDtype,
        fmt::format("The {} computes in {} here, which is coarser than anything in the {}, and the "
                    "result {}.",
                    is_target ? "target" : "golden run", short_dtype(dtype),
                    is_target ? "golden run" : "target", how));
  }
  return std::nullopt;
}

bool communicates(const Graph& graph, const std::vector<size_t>& calls) {
  return std::ranges::any_of(
      calls, [&](size_t call) { return graph[call].family == Family::kCollective; });
}

// Both runs make a call, but only one takes this gradient of it.
std::optional<Finding> explain_cut_gradient(const StepPair& pair, Origins origins,
                                            bool is_only_difference, bool is_target,
                                            const std::string& how) {
  const Graph& graph = is_target ? pair.target : pair.golden;
  const Port from = is_target ? origins.target : origins.golden;
  if (!from || !is_only_difference ||
      !(is_target ? pair.is_target_only(from) : pair.is_golden_only(from))) {
    return std::nullopt;
  }
  const Node& call = graph[from.node];
  const auto& counterparts = is_target ? pair.alignment.golden_of : pair.alignment.target_of;
  if (call.forward == kNone || counterparts[call.forward] == kNone) return std::nullopt;
  return finding_at(
      pair, graph, from.node, kMissingGradient,
      fmt::format("A gradient flows back through {} only in the {}, and the sum {}. Look "
                  "for a detach or no_grad.",
                  short_name(call), is_target ? "target" : "golden run", how));
}

std::string lack_in(const StepPair& pair, const Graph& run) {
  const std::string_view name = &run == &pair.target ? "target" : "golden run";
  return pair.is_between_tools() && !run.trace().is_ours
             ? fmt::format(", which is not in msprobe's dump of the {}", name)
             : fmt::format(", which the {} does not", name);
}

}  // namespace

std::optional<Finding> explain_stray_result(const StepPair& pair, const Precision& precision,
                                            Port result) {
  if (is_nan_or_inf(pair, result)) return std::nullopt;
  const std::string how = difference_text(pair, result);
  if (auto found = explain_stray_dtype(pair, precision, pair.target, {result.node}, how))
    return found;
  return explain_stray_dtype(pair, precision, pair.golden, {pair.golden_port(result).node}, how);
}

std::optional<Finding> explain_different_calls(const StepPair& pair, const Precision& precision,
                                               Port port, Origins origins) {
  if (pair.has_mindspore()) {
    origins = {before_copies(pair.target, pair.alignment.golden_of, origins.target),
               before_copies(pair.golden, pair.alignment.target_of, origins.golden)};
  }
  const auto [target_from, golden_from] = origins;
  const auto targets = own_calls(pair.target, pair.alignment.golden_of, target_from);
  const auto goldens = own_calls(pair.golden, pair.alignment.target_of, golden_from);
  const std::string how = difference_text(pair, port);
  const std::string target_calls = call_list(pair.target, targets);
  const std::string golden_calls = call_list(pair.golden, goldens);
  if (auto found = explain_stray_dtype(pair, precision, pair.target, targets, how)) return found;
  if (auto found = explain_stray_dtype(pair, precision, pair.golden, goldens, how)) return found;
  const FindingKind kind = communicates(pair.target, targets) || communicates(pair.golden, goldens)
                               ? kCollective
                               : kDifferentCalls;
  if (kind != kCollective) {
    if (auto found = explain_cut_gradient(pair, origins, goldens.empty(), true, how)) return found;
    if (auto found = explain_cut_gradient(pair, origins, targets.empty(), false, how)) return found;
  }
  if (!targets.empty()) {
    const std::string contrast = goldens.empty() ? lack_in(pair, pair.golden)
                                                 : " where the golden run calls " + golden_calls;
    return finding_at(
        pair, pair.target, targets.back(), kind,
        fmt::format("The target calls {}{}, and the result {}.", target_calls, contrast, how));
  }
  if (!goldens.empty()) {
    return finding_at(pair, pair.golden, goldens.back(), kind,
                      fmt::format("The golden run calls {}{}, and the result {}.", golden_calls,
                                  lack_in(pair, pair.target), how));
  }
  if (!target_from || !golden_from) return std::nullopt;
  return finding_at(
      pair, pair.target, port.node, kDifferentCalls,
      fmt::format("Its {} comes from {} in the target and from {} in the golden run, and {}.",
                  pair.leaf(port).slot, pair.target[target_from.node].record->name,
                  pair.golden[golden_from.node].record->name, how));
}

}  // namespace tensorprobe
