#include "tensorprobe/compare/merge/routing.h"

#include <algorithm>
#include <array>
#include <set>

#include "tensorprobe/compare/merge/merged_step.h"
#include "tensorprobe/noise/vocabulary.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::merge {
namespace {

bool is_integer(const Leaf& leaf) {
  return leaf.tensor != nullptr && rounding_of(*leaf.tensor) == 0;
}

// Whether a call finds where in a tensor of choices certain values are.
bool finds_positions(const Node& node) {
  constexpr std::array<std::string_view, 6> kNames{"nonzero", "argwhere", "where",
                                                   "sort",    "argsort",  "unique"};
  if (node.record->kind != RecordKind::kCall || node.record->is_gradient ||
      first_result(node) == kNone || !is_integer(node.leaves[0])) {
    return false;
  }
  const std::string name = plain_name(node.subject);
  return std::ranges::count(kNames, name) > 0 && (name != "where" || node.leaves[1].is_output);
}

bool is_activation(const Node& node) {
  return node.record->kind == RecordKind::kModule && !node.has_children &&
         node.record->parameters.empty();
}

// The modules that route tokens, and those whose calls differ between shares.
struct Modules {
  std::set<std::string_view> routing;
  std::set<std::string_view> routing_unevenly;
  std::set<std::string_view> uneven;

  Modules(const Graph& graph, const std::vector<size_t>& counterparts, const MergedStep& merged) {
    for (size_t index = 0; index < graph.size(); ++index) {
      const Node& node = graph[index];
      if (node.record->is_recompute || node.record->is_gradient) continue;
      const bool is_uneven = counterparts[index] == kNone || merged.sources[index].is_partial;
      if (is_uneven) uneven.insert(node.record->module);
      // At level L0, a loop over experts shows only in how often their activation is called.
      if (is_uneven && merged.stages == 1 && graph.trace().level == "L0" && is_activation(node))
        routing_unevenly.insert(without_last_part(node.record->module));
      if (!finds_positions(node) || node.is_outside_modules()) continue;
      routing.insert(node.record->module);
      if (is_uneven) routing_unevenly.insert(node.record->module);
    }
  }
};

// A module's own record is at its boundary, and not within it.
bool is_within(const Record& record, const std::set<std::string_view>& modules) {
  return std::ranges::any_of(modules, [&](std::string_view module) {
    return record.module == module
               ? record.kind == RecordKind::kCall
               : is_inside(record.module, module) &&
                     (record.kind == RecordKind::kCall || record.kind == RecordKind::kModule);
  });
}

bool differs(const StepPair& pair, Port port) {
  const Leaf* golden = pair.golden_leaf(port);
  return golden != nullptr && golden->tensor != nullptr &&
         measure(*pair.leaf(port).tensor, *golden->tensor, nullptr).differs;
}

}  // namespace

void unpair_routing(StepPair& pair) {
  const auto& [target, golden] = pair.merged->sides;
  if (target.passes + golden.passes == 2) return;
  const Modules own(pair.target, pair.alignment.golden_of, target);
  const Modules other(pair.golden, pair.alignment.target_of, golden);
  if (own.routing.empty() && own.routing_unevenly.empty() && other.routing_unevenly.empty()) return;
  // For each node: whether it finds positions, or is given what was made of some.
  std::vector<bool> has_positions(pair.target.size());
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    const auto is_position = [&](Port from) {
      return from && has_positions[from.node] && is_integer(pair.target[from]);
    };
    has_positions[index] =
        finds_positions(node) || std::ranges::any_of(node.producers, is_position);
    const Node* twin = pair.golden_node(index);
    if (twin == nullptr) continue;
    const bool is_out_of_step =
        (is_within(*node.record, own.routing_unevenly) ||
         is_within(*twin->record, other.routing_unevenly)) &&
        (own.uneven.contains(node.record->module) || other.uneven.contains(twin->record->module));
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = pair.leaf(port);
      if (is_out_of_step ? parameter_name(node, leaf).empty()
                         : has_positions[index] && is_integer(leaf) && differs(pair, port)) {
        pair.cell(port).golden = {};
      }
    }
  }
}

}  // namespace tensorprobe::merge
