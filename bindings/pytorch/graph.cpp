#include "graph.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "../python_calls.h"
#include "node_freeing.h"
#include "value_encoder.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

struct Names {
  Name grad_fn{"grad_fn"};
  Name output_nr{"output_nr"};
  Name base{"_base"};
  Name next_functions{"next_functions"};
  Name sequence_nr{"_sequence_nr"};
  Name variable{"variable"};
  Name dtype{"dtype"};
};

const Names& names() {
  static const Names interned;
  return interned;
}

// Each node that is looked at comes by here.
uint64_t number_of(nb::handle node) {
  bound_depth_of_freeing(node);
  return nb::cast<uint64_t>(names().sequence_nr.call(node));
}

size_t position_of(nb::handle tensor) { return nb::cast<size_t>(names().output_nr.of(tensor)); }
nb::handle item(nb::handle tuple, Py_ssize_t index) { return PyTuple_GET_ITEM(tuple.ptr(), index); }

Crossing& crossing_at(Boundary& boundary, nb::handle node, uint64_t number) {
  for (Crossing& crossing : boundary.crossings) {
    if (crossing.node.is(node)) return crossing;
  }
  return boundary.crossings.emplace_back(Crossing{nb::borrow(node), number});
}

}  // namespace

std::vector<nb::object> changed_among(std::span<const Seen> inputs) {
  std::vector<nb::object> written;
  for (const Seen& input : inputs) {
    if (input.version >= 0 && version_of(input.tensor) != input.version)
      written.push_back(input.tensor);
  }
  return written;
}

Origins::Origins(const TorchApi& api, std::span<const Seen> inputs) : api_(&api) {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!inputs[slot].requires_grad) continue;
    const nb::handle tensor = inputs[slot].tensor;
    nb::object node = names().grad_fn.of(tensor);
    if (node.is_none()) {
      leaves_.push_back({tensor, slot});
      continue;
    }
    edges_.push_back({std::move(node), position_of(tensor), slot});
    if (const nb::object base = names().base.of(tensor); !base.is_none()) {
      base_edges_.push_back({names().grad_fn.of(base), position_of(base), slot});
    }
  }
  // After the above, since asking a view for its node may create one.
  first_node_ = nb::cast<uint64_t>(call(api.next_node_number));
}

Boundary Origins::connect(std::span<const Seen> inputs, std::span<const Seen> outputs,
                          std::span<const nb::object> written) {
  for (Edge& edge : base_edges_) {
    if (!holds(written, inputs[edge.slot].tensor)) continue;
    edge.window = api_->window_of(inputs[edge.slot].tensor, true);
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
  end_node_ = nb::cast<uint64_t>(call(api_->next_node_number));
  std::erase_if(boundary.crossings, [&](const Crossing& at) { return !owns(at.number); });
  if (!edges_.empty() || !leaves_.empty()) find_outgoing(boundary);
  return boundary;
}

void Origins::find_incoming(const Seen& output, size_t slot, bool is_changed,
                            Boundary& boundary) const {
  const nb::handle tensor = output.tensor;
  // If a fresh result is a view, a later change in place bypasses its own node.
  const nb::object base = names().base.of(tensor);
  const nb::object base_node = base.is_none() ? base : names().grad_fn.of(base);
  const uint64_t base_number = base_node.is_none() ? UINT64_MAX : number_of(base_node);
  const nb::object window = owns(base_number) ? api_->window_of(tensor, is_changed) : nb::none();
  if (window.is_none() || !is_changed) {
    const nb::object node = names().grad_fn.of(tensor);
    if (const uint64_t number = node.is_none() ? UINT64_MAX : number_of(node); owns(number)) {
      crossing_at(boundary, node, number).incoming.push_back({position_of(tensor), slot});
    }
  }
  if (window.is_none()) return;
  crossing_at(boundary, base_node, base_number)
      .incoming.push_back({position_of(base), slot, window});
}

void Origins::find_outgoing(Boundary& boundary) const {
  // All stay alive to the end, so that a node keeps its Python object and that its address.
  std::vector<std::pair<nb::object, uint64_t>> nodes;
  for (const Crossing& entry : boundary.crossings) nodes.emplace_back(entry.node, entry.number);
  const size_t entries = nodes.size();
  constexpr size_t kSearched = 32;
  std::unordered_set<PyObject*> later_nodes;
  const auto is_among_first = [&](nb::handle node, size_t count) {
    return std::any_of(nodes.begin(),
                       nodes.begin() + static_cast<ptrdiff_t>(std::min(count, nodes.size())),
                       [&](const auto& known) { return known.first.is(node); });
  };
  for (size_t visited = 0; visited < nodes.size(); ++visited) {
    const nb::object edges = names().next_functions.of(nodes[visited].first);
    for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(edges.ptr()); ++position) {
      const nb::handle edge = item(edges, position);
      const nb::handle target = item(edge, 0);
      if (target.is_none()) continue;
      const std::vector<Tap> taps =
          taps_on(static_cast<size_t>(position), edge, is_among_first(target, entries));
      if (!taps.empty()) {
        auto& outgoing =
            crossing_at(boundary, nodes[visited].first, nodes[visited].second).outgoing;
        outgoing.insert(outgoing.end(), taps.begin(), taps.end());
      } else if (!is_among_first(target, std::max(entries, kSearched)) &&
                 !later_nodes.contains(target.ptr())) {
        const uint64_t number = number_of(target);
        if (!owns(number)) continue;
        if (nodes.size() >= kSearched) later_nodes.insert(target.ptr());
        nodes.emplace_back(nb::borrow(target), number);
      }
    }
  }
}

std::vector<Tap> Origins::taps_on(size_t position, nb::handle edge, bool is_entry) const {
  std::vector<Tap> taps;
  nb::object target = nb::borrow(item(edge, 0));
  for (const Edge& origin : edges_) {
    if (origin.node.is(target) && origin.position == nb::cast<size_t>(item(edge, 1))) {
      taps.push_back({position, origin.slot, origin.window});
    }
  }
  if (!taps.empty() || leaves_.empty()) return taps;
  // Autocast keeps a weight's cast for later calls, so that node sums all their gradients.
  const bool is_cast =
      !is_entry && std::strcmp(Py_TYPE(target.ptr())->tp_name, "ToCopyBackward0") == 0;
  if (is_cast) target = nb::borrow(item(item(names().next_functions.of(target), 0), 0));
  if (!target.type().is(api_->leaf_node_type)) return taps;
  const nb::object tensor = names().variable.of(target);
  for (const Leaf& leaf : leaves_) {
    if (!leaf.tensor.is(tensor)) continue;
    taps.push_back({position, leaf.slot, {}, is_cast ? names().dtype.of(tensor) : nb::object()});
  }
  return taps;
}

}  // namespace tensorprobe::bindings
