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
                   ChannelBook& channels, TracedStep& traced) {
  for (const Exchange& exchange : exchanges) {
    const auto add = [&](const std::vector<size_t>& leaves, std::vector<Parcel>& parcels) {
      for (const size_t leaf : leaves) {
        const Port port{exchange.node, leaf};
        const size_t taint = flow.taint_at(port);
        if (taint == kNone) continue;
        parcels.push_back(
            {taint, fingerprint(*graph[port].tensor), channels.passage_of(exchange.key)});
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
    parcel.is_unexplained = true;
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
                    ChannelBook& channels, Taints& taints) {
  const LossScale scale(graph);
  for (const auto& [number, port] : flow.added()) {
    Taint& taint = taints[number];
    taint.handling = handling_of(taint, taints);
    tell_story(graph, port, taint);
    taint.is_scaled_overflow = taint.maker != Maker::kConstant &&
                               taint.site.phase != Phase::kOptimizer && scale.explains(port);
  }
  TracedStep traced{find_symptoms(graph, flow, taints)};
  add_exchanged(graph, flow, exchanges, channels, traced);
  for (size_t node = 0; node < graph.size(); ++node) {
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      const size_t taint = flow.taint_at(port);
      if (taint != kNone) add_unkeyed(graph, port, taint, taints[taint], traced);
    }
  }
  return traced;
}

// Nearly all taints only pass on the NaN of an earlier record. They cannot be blamed, and need
// neither their stories nor their tensors.
void drop_needless_detail(const TracedStep& traced, size_t carried, Taints& taints) {
  std::vector<bool> has_come(taints.size());
  for (const Parcel& parcel : traced.incoming) has_come[parcel.taint] = true;
  for (size_t number = carried; number < taints.size(); ++number) {
    Taint& taint = taints[number];
    const auto is_earlier = [&](size_t source) {
      return source < carried || taints[source].site.order < taint.site.order;
    };
    if (has_come[number] || taint.sources.empty() ||
        !std::ranges::all_of(taint.sources, is_earlier))
      continue;
    std::string().swap(taint.story);
    const auto is_passed_on = [&](size_t source) {
      return taints[source].values.has_nan && !taints[source].sources.empty() && !has_come[source];
    };
    if (!std::ranges::all_of(taint.sources, is_passed_on)) continue;
    taint.itself = std::vector<Exhibit>();
    taint.saved = std::vector<Exhibit>();
  }
}

std::vector<LastingTaint> lasting_taints(const TaintFlow& flow, size_t carried,
                                         const Taints& taints) {
  std::vector<LastingTaint> lasting;
  for (const auto& [print, number] : flow.fingerprints()) {
    const Taint& taint = taints[number];
    const Site site{.phase = taint.site.phase, .order = taint.site.order};
    lasting.push_back({print,
                       number - carried,
                       {site, taint.values, taint.maker, taint.family, {}, taint.handling}});
  }
  std::ranges::sort(lasting, {}, &LastingTaint::place);
  return lasting;
}

}  // namespace

TracedStep trace_taints(const Graph& graph, const Location& location,
                        std::span<const Exchange> exchanges, const Carryover& earlier,
                        ChannelBook& channels) {
  Taints taints;
  Fingerprints fingerprints;
  for (const LastingTaint& lasting : earlier.taints) {
    fingerprints[lasting.fingerprint] = taints.size();
    taints.push_back(lasting.outline);
  }
  const size_t carried = taints.size();
  std::optional<TaintFlow> flow;
  TracedStep traced;
  if (std::ranges::any_of(graph.nodes(), is_tainted)) {
    flow.emplace(graph, location, exchanges, fingerprints, taints);
    traced = describe(graph, *flow, exchanges, channels, taints);
    drop_needless_detail(traced, carried, taints);
    traced.carryover.taints = lasting_taints(*flow, carried, taints);
  }
  if (const auto buffers = find_buffers(graph, flow ? &*flow : nullptr)) {
    const auto& before = earlier.tainted_buffers;
    std::set<std::string>& names = traced.carryover.tainted_buffers.emplace();
    for (const auto& [name, taint] : *buffers) {
      names.insert(name);
      if (before && !before->contains(name) && !taints[taint].values.is_only_negative)
        traced.symptoms.push_back({taint, Harm::kState});
    }
  }
  taints.erase(taints.begin(), taints.begin() + static_cast<std::ptrdiff_t>(carried));
  traced.taints = std::move(taints);
  return traced;
}

}  // namespace tensorprobe
