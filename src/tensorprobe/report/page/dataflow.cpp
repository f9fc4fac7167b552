#include "tensorprobe/report/page/dataflow.h"

#include <unordered_map>

#include "tensorprobe/compare/lookalikes.h"

namespace tensorprobe::page {

Dataflow::Dataflow(const Graph& graph) : graph_(graph), sums_(graph) {
  if (graph.trace().is_ours) return;
  std::unordered_map<uint64_t, Port> makers(graph.size());
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    first_leaves_.push_back(guesses_.size());
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      Port& guess = guesses_.emplace_back();
      const uint64_t figures = figures_of(graph[port].tensor);
      if (figures == 0) continue;
      if (graph[port].is_output && !node.has_children) {
        makers[figures] = port;
      } else if (const auto found = makers.find(figures); found != makers.end()) {
        guess = found->second;
      }
    }
  }
}

std::span<const Port> Dataflow::sources(Port tensor) const {
  const Port& one = graph_.trace().is_ours ? graph_[tensor.node].producers[tensor.leaf]
                                           : guesses_[first_leaves_[tensor.node] + tensor.leaf];
  return one ? std::span(&one, 1) : sums_.addends(tensor);
}

}  // namespace tensorprobe::page
