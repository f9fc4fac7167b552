#include "graph.h"

#include <algorithm>
#include <unordered_set>

#include "value_encoder.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

nb::handle item(nb::handle tuple, Py_ssize_t index) { return PyTuple_GET_ITEM(tuple.ptr(), index); }

Crossing& crossing_at(Boundary& boundary, const GraphNode& node, uint64_t number) {
  for (Crossing& crossing : boundary.crossings) {
    if (crossing.node.id == node.id) return crossing;
  }
  return boundary.crossings.emplace_back(Crossing{node, number});
}

}  // namespace

std::vector<nb::object> changed_among(const Framework& api, std::span<const Seen> inputs) {
  std::vector<nb::object> written;
  for (const Seen& input : inputs) {
    if (input.version >= 0 && api.version_of(input.tensor) != input.version)
      written.push_back(input.tensor);
  }
  return written;
}

Origins::Origins(const Framework& api, std::span<const Seen> inputs) : api_(&api) {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!inputs[slot].requires_grad) continue;
    const nb::handle tensor = inputs[slot].tensor;
    GraphNode node = api.node_of(tensor);
    if (node.id == 0) {
      leaves_.push_back(inputs[slot]);
      leaf_slots_.push_back(slot);
      continue;
    }
    edges_.push_back({std::move(node), api.position_of(tensor), slot});
    if (const nb::object base = api.base_of(tensor); !base.is_none()) {
      base_edges_.push_back({api.node_of(base), api.position_of(base), slot});
    }
  }
  // After the above, since asking a view for its node may create one.
  first_node_ = api.next_node_number();
}

Boundary Origins::connect(std::span<const Seen> inputs, std::span<const Seen> outputs,
                          std::span<const nb::object> written) {
  for (Edge& edge : base_edges_) {
    if (!holds(written, inputs[edge.slot].tensor)) continue;
    edge.window = api_->bridge.attr("window_of")(inputs[edge.slot].tensor, true);
    if (!edge.window.is_none()) edges_.push_back(edge);
  }
  Boundary boundary{first_node_, inputs.size(), outputs.size()};
  end_node_ = UINT64_MAX;  // That of a leaf's node.
  for (size_t slot = 0; slot < outputs.size(); ++slot) {
    if (!outputs[slot].requires_grad) continue;
    find_incoming(outputs[slot], slot, holds(written, outputs[slot].tensor), boundary);
  }
  if (boundary.crossings.empty()) return boundary;
  // A node with a later number is another thread's.
  end_node_ = api_->next_node_number();
  std::erase_if(boundary.crossings, [&](const Crossing& at) { return !owns(at.number); });
  if (!edges_.empty() || !leaves_.empty()) find_outgoing(boundary);
  return boundary;
}

void Origins::find_incoming(const Seen& output, size_t slot, bool is_changed,
                            Boundary& boundary) const {
  const nb::handle tensor = output.tensor;
  // If a fresh result is a view, a later change in place bypasses its own node.
  const nb::object base = api_->base_of(tensor);
  const GraphNode base_node = base.is_none() ? GraphNode() : api_->node_of(base);
  const uint64_t base_number = base_node.id == 0 ? UINT64_MAX : api_->number_of(base_node);
  const nb::object window =
      owns(base_number) ? api_->bridge.attr("window_of")(tensor, is_changed) : nb::none();
  if (window.is_none() || !is_changed) {
    const GraphNode node = api_->node_of(tensor);
    if (const uint64_t number = node.id == 0 ? UINT64_MAX : api_->number_of(node); owns(number)) {
      crossing_at(boundary, node, number).incoming.push_back({api_->position_of(tensor), slot});
    }
  }
  if (window.is_none()) return;
  crossing_at(boundary, base_node, base_number)
      .incoming.push_back({api_->position_of(base), slot, window});
}

void Origins::find_outgoing(Boundary& boundary) const {
  static const Name next_functions("next_functions");
  // All stay alive to the end, so that each keeps its id.
  std::vector<std::pair<GraphNode, uint64_t>> nodes;
  nodes.reserve(boundary.crossings.size());
  for (const Crossing& entry : boundary.crossings) nodes.emplace_back(entry.node, entry.number);
  const size_t entries = nodes.size();
  constexpr size_t kSearched = 32;
  std::unordered_set<uintptr_t> later_nodes;
  const auto is_among_first = [&](const GraphNode& node, size_t count) {
    return std::any_of(nodes.begin(),
                       nodes.begin() + static_cast<ptrdiff_t>(std::min(count, nodes.size())),
                       [&](const auto& known) { return known.first.id == node.id; });
  };
  for (size_t visited = 0; visited < nodes.size(); ++visited) {
    const nb::object edges = next_functions.of(nodes[visited].first.object);
    for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(edges.ptr()); ++position) {
      const nb::handle edge = item(edges, position);
      GraphNode target = api_->node(nb::borrow(item(edge, 0)));
      if (target.id == 0) continue;
      const std::vector<Tap> taps =
          taps_on(static_cast<size_t>(position), target, nb::cast<size_t>(item(edge, 1)),
                  is_among_first(target, entries));
      if (!taps.empty()) {
        auto& outgoing =
            crossing_at(boundary, nodes[visited].first, nodes[visited].second).outgoing;
        outgoing.insert(outgoing.end(), taps.begin(), taps.end());
      } else if (!is_among_first(target, std::max(entries, kSearched)) &&
                 !later_nodes.contains(target.id)) {
        const uint64_t number = api_->number_of(target);
        if (!owns(number)) continue;
        if (nodes.size() >= kSearched) later_nodes.insert(target.id);
        nodes.emplace_back(std::move(target), number);
      }
    }
  }
}

std::vector<Tap> Origins::taps_on(size_t position, const GraphNode& target, size_t target_position,
                                  bool is_entry) const {
  std::vector<Tap> taps;
  for (const Edge& origin : edges_) {
    if (origin.node.id == target.id && origin.position == target_position) {
      taps.push_back({position, origin.slot, origin.window});
    }
  }
  if (!taps.empty() || leaves_.empty()) return taps;
  const std::optional<GraphLeaf> leaf = api_->leaf_behind(target, is_entry, leaves_);
  for (size_t at = 0; leaf && at < leaves_.size(); ++at) {
    if (leaves_[at].tensor.is(leaf->tensor)) {
      taps.push_back({position, leaf_slots_[at], {}, leaf->dtype});
    }
  }
  return taps;
}

}  // namespace tensorprobe::bindings
