#include "tensorprobe/compare/mapped_leaves.h"

#include <algorithm>
#include <unordered_map>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// A record's own name stands for a port without a leaf.
using Rows = std::unordered_map<std::string, Port>;

Rows rows_of(const Graph& graph) {
  Rows rows;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Record& record = *graph[index].record;
    for (Port port{index, 0}; port.leaf < graph[index].leaves.size(); ++port.leaf) {
      rows.emplace(row_name(record, graph[port]), port);
      if (graph[port].slot.starts_with("kwargs.")) {
        rows.emplace(slot_name(record.name, graph[port].slot), port);
        rows.emplace(record.name + ".input" + graph[port].slot.substr(6), port);
      }
    }
    rows.emplace(record.name, Port{index, kNone});
  }
  return rows;
}

// "0.1" of "input.0.1", and "dim" of "kwargs.dim".
std::string_view position_of(const Node& node, const Leaf& leaf) {
  const std::string_view slot = leaf.slot;
  return node.record->kind == RecordKind::kParameterGradients ? slot
                                                              : slot.substr(slot.find('.') + 1);
}

const NamePairs& positions_for(const ApiMapping& api, const Node& node, const Leaf& leaf) {
  if (node.record->kind == RecordKind::kParameterGradients) return api.parameter_gradients;
  if (leaf.slot.starts_with("parameters.")) return api.parameters;
  return leaf.is_output != node.record->is_gradient ? api.outputs : api.inputs;
}

}  // namespace

MappedRows mapped_rows(const Graph& target, const Graph& golden, const NamePairs& rows) {
  MappedRows mapped;
  if (rows.empty()) return mapped;
  const Rows targets = rows_of(target);
  const Rows goldens = rows_of(golden);
  for (const auto& [from, to] : rows) {
    const Port t = targets.contains(from) ? targets.at(from) : Port{};
    const Port g = goldens.contains(to) ? goldens.at(to) : Port{};
    if (!t || !g) mapped.idle.push_back(t ? to : from);
    if (t && t.leaf != kNone && (!g || g.leaf != kNone)) mapped.leaves[t] = g;
    if (!t || !g) continue;
    // Where a record's rows go to several, its counterpart is the one with its result.
    const bool is_result = t.leaf == kNone || t.leaf == first_result(target[t.node]);
    if (is_result || !mapped.nodes.contains(t.node)) mapped.nodes[t.node] = g.node;
  }
  return mapped;
}

std::optional<size_t> mapped_argument(const Node& target, const Leaf& leaf, const Node& golden,
                                      const Mappings& mappings) {
  if (mappings.apis.empty()) return std::nullopt;
  const auto api = mappings.apis.find(parse_name(target.record->name).subject);
  if (api == mappings.apis.end()) return std::nullopt;
  const NamePairs& positions = positions_for(api->second, target, leaf);
  if (positions.empty()) return std::nullopt;
  const std::string position(position_of(target, leaf));
  for (const auto& [from, to] : positions) {
    if (!is_inside(position, from)) continue;
    const std::string wanted = to + position.substr(from.size());
    const auto found = std::ranges::find_if(golden.leaves, [&](const Leaf& other) {
      return &positions_for(api->second, golden, other) == &positions &&
             position_of(golden, other) == wanted;
    });
    if (found != golden.leaves.end()) return static_cast<size_t>(found - golden.leaves.begin());
  }
  return kNone;
}

}  // namespace tensorprobe
