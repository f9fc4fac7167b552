#include "tensorprobe/report/page/counterparts.h"

#include <map>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/compare/lookalikes.h"

namespace tensorprobe::page {
namespace {

// A hash is cut to what a JavaScript number holds.
constexpr int kDroppedBits = 16;

struct Communication {
  size_t node;
  uint64_t channel;
  int64_t sequence;
  // Of a message, else 0. What a rank receives ahead of its step has another sequence number than
  // the sender's, and is known by this.
  uint64_t content = 0;
};

std::vector<Communication> recorded_communications(const Graph& graph, int64_t rank) {
  std::vector<Communication> found;
  for (const Exchange& exchange : find_exchanges(graph, rank)) {
    found.push_back({exchange.node, hash_of(exchange.key.channel), exchange.key.sequence});
    const std::vector<size_t>& leaves = exchange.sent.empty() ? exchange.received : exchange.sent;
    if (exchange.key.channel.pattern == Pattern::kPointToPoint && !leaves.empty())
      found.back().content = figures_of(graph[exchange.node].leaves[leaves[0]].tensor);
  }
  return found;
}

uint64_t message_channel(std::string_view operation, int64_t rank, const Json& peer) {
  const int64_t other = peer.integer() != nullptr ? *peer.integer() : kUnknownRank;
  const bool sends = operation.ends_with("send");
  return hash_of(Channel{Pattern::kPointToPoint, {}, sends ? rank : other, sends ? other : rank});
}

// msprobe has only the arguments: a group if one was named, a peer, or a batch of messages.
std::vector<uint64_t> channels_by_arguments(const Node& node, int64_t rank) {
  const bool is_batch = node.subject.ends_with("batch_isend_irecv");
  const bool is_message = node.subject.ends_with("send") || node.subject.ends_with("recv");
  const std::hash<std::string_view> hash;
  std::vector<uint64_t> channels;
  if (!is_message) channels.push_back(hash(node.subject));
  for (const Leaf& leaf : node.leaves) {
    if (leaf.argument == nullptr || leaf.is_output) continue;
    const Json& argument = *leaf.argument;
    if (is_batch) {
      if (!argument["peer"].is_null())
        channels.push_back(message_channel(argument["op"].text(), rank, argument["peer"]));
    } else if (is_message) {
      const bool is_peer =
          leaf.slot == "input.1" || leaf.slot == "kwargs.dst" || leaf.slot == "kwargs.src";
      if (is_peer) channels.push_back(message_channel(node.subject, rank, argument["value"]));
    } else if (!argument["group_ranks"].is_null()) {
      channels[0] = mixed(channels[0], hash(compact_json(argument["group_ranks"])));
    }
  }
  return channels;
}

std::vector<Communication> inferred_communications(const Graph& graph, int64_t rank) {
  std::vector<Communication> found;
  std::map<uint64_t, int64_t> counts;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    if (node.family != Family::kCollective || node.record->is_gradient) continue;
    for (const uint64_t channel : channels_by_arguments(node, rank))
      found.push_back({index, channel, counts[channel]++});
  }
  return found;
}

}  // namespace

bool pack_communications(const Graph& graph, int64_t rank, std::span<const Mark> marks,
                         Packer& out) {
  const std::vector<Communication> all = graph.trace().is_ours
                                             ? recorded_communications(graph, rank)
                                             : inferred_communications(graph, rank);
  if (all.empty()) return false;
  out.count(all.size());
  for (const Communication& one : all) {
    const Mark& mark = marks[one.node];
    out.count(one.node);
    out.count(one.channel >> kDroppedBits);
    out.count(static_cast<uint64_t>(one.sequence));
    out.count(one.content >> kDroppedBits);
    out.text(graph[one.node].record->name);
    out.count(static_cast<uint64_t>(mark.status));
    out.count(static_cast<uint64_t>(mark.nan));
    out.estimate(mark.value);
  }
  return true;
}

}  // namespace tensorprobe::page
