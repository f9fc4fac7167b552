#include "tensorprobe/compare/deliveries.h"

#include <bit>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

uint64_t content_of(const StepPair& pair, const Exchange& exchange) {
  const std::vector<size_t>& leaves = exchange.sent.empty() ? exchange.received : exchange.sent;
  if (exchange.key.channel.pattern != Pattern::kPointToPoint || leaves.empty()) return 0;
  uint64_t hash = mixed(0, static_cast<uint64_t>(exchange.key.channel.receiver));
  for (const double bucket : pair.leaf({exchange.node, leaves[0]}).tensor->sketch)
    hash = mixed(hash, std::bit_cast<uint64_t>(bucket));
  return hash | 1U;
}

std::optional<Post> post_of(const StepPair& pair, const Exchange& exchange, const Lineage& inputs) {
  if (exchange.sent.empty()) return std::nullopt;
  Post post{0, inputs.noise.level, inputs.roughness, inputs.cause, inputs.is_flipped};
  for (const size_t leaf : exchange.sent) {
    const Measurement& measured = pair.cell({exchange.node, leaf}).measurement;
    if (!measured.is_known()) return std::nullopt;
    post.distance += measured.distance;
    post.differs = post.differs || measured.differs;
  }
  return post;
}

}  // namespace

Stop stop_at(const StepPair& pair, const Exchange& exchange, const Lineage& inputs) {
  const Channel& channel = exchange.key.channel;
  const bool has_one_sender = channel.pattern == Pattern::kPointToPoint ||
                              channel.pattern == Pattern::kBroadcast ||
                              channel.pattern == Pattern::kScatter;
  return {.channel = hash_of(channel),
          .sequence = exchange.key.sequence,
          .senders = has_one_sender ? 1 : channel.group.size(),
          .content = content_of(pair, exchange),
          .is_trailing = exchange.is_trailing,
          .post = post_of(pair, exchange, inputs)};
}

}  // namespace tensorprobe
