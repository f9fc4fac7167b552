#include "tensorprobe/compare/deliveries.h"

#include <algorithm>

namespace tensorprobe {

void Deliveries::announce(const StepPair& pair, const Exchange& exchange) {
  Part part;
  for (const size_t leaf : exchange.sent) {
    const Port port{exchange.node, leaf};
    const Measurement& measured = pair.cell(port).measurement;
    if (!measured.is_known()) return;
    part.lineage.noise.distance += measured.distance;
    part.sketch = pair.leaf(port).tensor->sketch;
  }
  if (!exchange.sent.empty()) parts_[exchange.key][pair.rank] = std::move(part);
}

void Deliveries::post(int64_t rank, const Exchange& exchange, const Lineage& lineage) {
  const auto parts = parts_.find(exchange.key);
  if (parts == parts_.end() || !parts->second.contains(rank)) return;
  Part& part = parts->second.at(rank);
  part.lineage.roughness = lineage.roughness;
  part.lineage.cause = lineage.cause;
  part.lineage.is_flipped = lineage.is_flipped;
  part.lineage.noise.level = lineage.noise.level;
  part.is_posted = true;
}

// A message is known by its contents, since sender and receiver may count it in different steps.
const Deliveries::Parts* Deliveries::parts_of(const StepPair& pair,
                                              const Exchange& exchange) const {
  const Channel& channel = exchange.key.channel;
  const auto keyed = parts_.find(exchange.key);
  if (channel.pattern == Pattern::kPointToPoint && !exchange.received.empty()) {
    const std::vector<double>& sketch =
        pair.leaf({exchange.node, exchange.received[0]}).tensor->sketch;
    const auto holds_it = [&](const auto& entry) {
      const Channel& other = entry.first.channel;
      return other.pattern == channel.pattern && other.receiver == channel.receiver &&
             entry.second.begin()->second.sketch == sketch;
    };
    if (keyed != parts_.end() && holds_it(*keyed)) return &keyed->second;
    const auto found = std::ranges::find_if(parts_, holds_it);
    if (found != parts_.end()) return &found->second;
    if (exchange.is_trailing) return nullptr;
  }
  return keyed == parts_.end() ? nullptr : &keyed->second;
}

bool Deliveries::is_ready(const StepPair& pair, const Exchange& exchange) const {
  const Parts* parts = exchange.received.empty() ? nullptr : parts_of(pair, exchange);
  return parts == nullptr ||
         std::ranges::all_of(*parts, [](const auto& entry) { return entry.second.is_posted; });
}

Deliveries::Delivery Deliveries::collect(const StepPair& pair, const Exchange& exchange) const {
  const Parts* parts = parts_of(pair, exchange);
  if (parts == nullptr) return {{}, false};
  const Channel& channel = exchange.key.channel;
  const bool has_one_sender = channel.pattern == Pattern::kPointToPoint ||
                              channel.pattern == Pattern::kBroadcast ||
                              channel.pattern == Pattern::kScatter;
  Delivery delivery{{}, parts->size() >= (has_one_sender ? 1 : channel.group.size())};
  for (const auto& [rank, part] : *parts) {
    delivery.lineage.merge(part.lineage);
    Noise& noise = delivery.lineage.noise;
    noise.distance += part.lineage.noise.distance;
    noise.level = std::max(noise.level, part.lineage.noise.level);
  }
  return delivery;
}

}  // namespace tensorprobe
