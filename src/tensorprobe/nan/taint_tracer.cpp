#include "tensorprobe/nan/taint_tracer.h"

#include <algorithm>

#include "tensorprobe/nan/loss_scale.h"
#include "tensorprobe/nan/symptoms.h"
#include "tensorprobe/nan/taint_story.h"

namespace tensorprobe {
namespace {

bool is_tainted(const Node& node) {
  return std::ranges::any_of(node.leaves, [](const Leaf& leaf) {
    return leaf.tensor != nullptr && non_finite_of(*leaf.tensor);
  });
}

Handling handling_of(const Taint& taint, const Taints& taints) {
  if (taint.maker == Maker::kAllocation || taint.maker == Maker::kWeights) return Handling::kIdle;
  const bool is_constant = taint.maker == Maker::kConstant;
  const bool is_moved = taint.family == Family::kMove || taint.maker == Maker::kUnseen;
  if (taint.sources.empty()) return is_constant ? Handling::kPlaced : Handling::kComputed;
  Handling handling = is_constant ? Handling::kPlaced : Handling::kIdle;
  for (const size_t source : taint.sources) handling = std::max(handling, taints[source].handling);
  // An Inf that stands for "never" still does after it is scaled or shifted.
  const bool is_scaled = !taint.values.has_nan &&
                         taint.values.size == taints[taint.sources.front()].values.size &&
                         taint.values.inf_count == taints[taint.sources.front()].values.inf_count;
  return is_moved || (is_scaled && handling == Handling::kPlaced) ? handling : Handling::kComputed;
}

void add_exchanged(const Graph& graph, const TaintFlow& flow, std::span<const Exchange> exchanges,
                   TracedStep& traced) {
  for (const Exchange& exchange : exchanges) {
    const auto add = [&](const std::vector<size_t>& leaves, std::vector<Parcel>& parcels) {
      for (const size_t leaf : leaves) {
        const Port port{exchange.node, leaf};
        const size_t taint = flow.taint_at(port);
        if (taint == kNone) continue;
        parcels.push_back({taint, fingerprint(*graph[port].tensor), exchange.key});
      }
    };
    add(exchange.sent, traced.outgoing);
    add(exchange.received, traced.incoming);
  }
}

// Level L0 records no exchanges, and msprobe does not say who took part in one.
void add_unkeyed(const Graph& graph, Port port, size_t number, const Taint& taint,
                 TracedStep& traced) {
  const Node& node = graph[port.node];
  const Leaf& leaf = graph[port];
  Parcel parcel{number, fingerprint(*leaf.tensor)};
  if (node.family == Family::kCollective) {
    if (!node.record->collective.is_null()) return;
    parcel.label = node.record->name;
    (leaf.is_output ? traced.incoming : traced.outgoing).push_back(std::move(parcel));
    return;
  }
  const bool is_gradient = is_parameter_gradient(node, leaf);
  if (is_gradient) parcel.label = parameter_name(node, leaf);
  const bool has_arrived = taint.maker == Maker::kInput || taint.maker == Maker::kUnseen;
  if (has_arrived && taint.sources.empty() && taint.site.order == port.node) {
    traced.incoming.push_back(std::move(parcel));
  } else if (is_gradient || leaves_model(node, leaf)) {
    traced.outgoing.push_back(std::move(parcel));
  }
}

// The taints of the buffers, by a name that is the same in every step.
std::optional<std::map<std::string, size_t>> find_buffers(const Graph& graph,
                                                          const TaintFlow* flow) {
  std::optional<std::map<std::string, size_t>> found;
  for (size_t node = 0; node < graph.size(); ++node) {
    if (graph[node].record->kind != RecordKind::kBuffers) continue;
    if (!found) found.emplace();
    for (Port port{node, 0}; flow != nullptr && port.leaf < graph[node].leaves.size();
         ++port.leaf) {
      if (flow->taint_at(port) == kNone) continue;
      found->emplace(graph[node].record->name + graph[port].slot, flow->taint_at(port));
    }
  }
  return found;
}

TracedStep describe(const Graph& graph, const TaintFlow& flow, std::span<const Exchange> exchanges,
                    Taints& taints) {
  const LossScale scale(graph);
  for (const auto& [number, port] : flow.added()) {
    Taint& taint = taints[number];
    taint.handling = handling_of(taint, taints);
    tell_story(graph, port, taint);
    taint.is_scaled_overflow = taint.maker != Maker::kConstant &&
                               taint.site.phase != Phase::kOptimizer && scale.explains(port);
  }
  TracedStep traced{find_symptoms(graph, flow, taints)};
  add_exchanged(graph, flow, exchanges, traced);
  for (size_t node = 0; node < graph.size(); ++node) {
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      const size_t taint = flow.taint_at(port);
      if (taint != kNone) add_unkeyed(graph, port, taint, taints[taint], traced);
    }
  }
  return traced;
}

}  // namespace

TracedStep TaintTracer::trace(const Graph& graph, const Location& location,
                              std::span<const Exchange> exchanges, Taints& taints) {
  std::optional<TaintFlow> flow;
  if (std::ranges::any_of(graph.nodes(), is_tainted)) {
    flow.emplace(graph, location, exchanges, fingerprints_, taints);
  }
  TracedStep traced = flow ? describe(graph, *flow, exchanges, taints) : TracedStep{};
  fingerprints_ = flow ? flow->fingerprints() : Fingerprints();

  const auto buffers = find_buffers(graph, flow ? &*flow : nullptr);
  const auto before = std::exchange(tainted_buffers_, std::nullopt);
  if (!buffers) return traced;
  tainted_buffers_.emplace();
  for (const auto& [name, taint] : *buffers) {
    tainted_buffers_->insert(name);
    if (before && !before->contains(name) && !taints[taint].values.is_only_negative) {
      traced.symptoms.push_back({taint, Harm::kState});
    }
  }
  return traced;
}

}  // namespace tensorprobe
