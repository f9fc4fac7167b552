#include "tensorprobe/compare/lookalikes.h"

#include <algorithm>
#include <bit>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {

uint64_t figures_of(const TensorInfo* tensor) {
  if (tensor == nullptr || !tensor->max || !tensor->min) return 0;
  auto hash = static_cast<uint64_t>(element_count(tensor->shape));
  if (hash > 1 && to_double(*tensor->max) == to_double(*tensor->min)) return 0;
  for (const auto* statistic : {&tensor->max, &tensor->min, &tensor->mean, &tensor->norm}) {
    hash = mixed(hash, std::bit_cast<uint64_t>(to_double(statistic->value_or(0.0))));
  }
  return hash;
}

namespace {

std::unordered_map<uint64_t, std::vector<Port>> places_by_figures(const Graph& graph) {
  std::unordered_map<uint64_t, std::vector<Port>> places;
  for (size_t node = 0; node < graph.size(); ++node) {
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      if (const uint64_t figures = figures_of(graph[port].tensor)) places[figures].push_back(port);
    }
  }
  return places;
}

}  // namespace

Port Lookalikes::find(Port tensor, bool must_be_result) const {
  const uint64_t wanted = graph_.trace().is_ours ? 0 : figures_of(graph_[tensor].tensor);
  if (wanted == 0) return {};
  if (by_figures_.empty()) by_figures_ = places_by_figures(graph_);
  const std::vector<Port>& places = by_figures_.at(wanted);
  const auto end = std::ranges::lower_bound(places, Port{tensor.node, 0});
  const auto found = std::find_if(std::reverse_iterator(end), places.rend(), [&](Port port) {
    return !must_be_result ||
           (graph_[port].is_output && graph_[port.node].record->kind == RecordKind::kCall);
  });
  return found == places.rend() ? Port{} : *found;
}

}  // namespace tensorprobe
