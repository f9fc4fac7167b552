#include "tensorprobe/compare/exchanges.h"

#include <algorithm>
#include <array>
#include <map>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

using enum Pattern;

constexpr std::string_view kPrefix = "Distributed.";

struct Operation {
  std::string_view name;  // Or its beginning, without leading underscores.
  Pattern pattern;
  bool is_receive = false;
};

// A name comes before those that it begins with.
constexpr std::array<Operation, 12> kOperations{{{"send", kPointToPoint},
                                                 {"isend", kPointToPoint},
                                                 {"recv", kPointToPoint, true},
                                                 {"irecv", kPointToPoint, true},
                                                 {"all_reduce", kAllReduce},
                                                 {"broadcast", kBroadcast},
                                                 {"reduce_scatter", kReduceScatter},
                                                 {"reduce", kReduce},
                                                 {"all_gather", kAllGather},
                                                 {"gather", kGather},
                                                 {"scatter", kScatter},
                                                 {"all_to_all", kAllToAll}}};

const Operation* operation_of(const Node& node) {
  if (!node.subject.starts_with(kPrefix) || node.record->collective.is_null()) return nullptr;
  std::string_view name = node.subject.substr(kPrefix.size());
  while (name.starts_with('_')) name.remove_prefix(1);
  for (const Operation& operation : kOperations) {
    if (name.starts_with(operation.name)) return &operation;
  }
  return nullptr;
}

int64_t integer_or(const Json& value, int64_t otherwise) {
  return value.integer() != nullptr ? *value.integer() : otherwise;
}

// A blocking receive from any source returns the sender's rank.
int64_t peer_of(const Node& node) {
  const auto result = std::ranges::find_if(node.leaves, &Leaf::is_output);
  const bool has_result = result != node.leaves.end() && result->argument != nullptr;
  return integer_or(
      node.record->collective["peer"],
      has_result ? integer_or((*result->argument)["value"], kUnknownRank) : kUnknownRank);
}

Channel channel_of(const Node& node, const Operation& operation, int64_t rank) {
  const Json& details = node.record->collective;
  Channel channel{operation.pattern, {}};
  for (const Json& member : details["group"].items()) {
    channel.group.push_back(integer_or(member, kUnknownRank));
  }
  if (operation.pattern == kPointToPoint) {
    channel.sender = operation.is_receive ? peer_of(node) : rank;
    channel.receiver = operation.is_receive ? rank : peer_of(node);
    channel.tag = integer_or(details["tag"], 0);
  }
  return channel;
}

// A call of the user's has all its tensors as inputs, and all of them again as outputs. Its first
// argument is what it fills, except in a gather, where that is what it sends.
void drop_mirrored_operands(const Node& node, Exchange& exchange) {
  const auto is_first = [&](size_t leaf) {
    const std::string& slot = node.leaves[leaf].slot;
    return slot == "input.0" || slot.starts_with("input.0.");
  };
  std::vector<size_t>& sent = exchange.sent;
  std::vector<size_t>& received = exchange.received;
  const std::ptrdiff_t first = std::ranges::count_if(sent, is_first);
  const auto boundary = received.begin() + std::min(first, std::ssize(received));
  if (exchange.key.channel.pattern == kGather) {
    sent.erase(sent.begin() + first, sent.end());
    received.erase(received.begin(), boundary);
  } else {
    sent.erase(sent.begin(), sent.begin() + first);
    received.erase(boundary, received.end());
  }
}

void find_operands(const Node& node, const Operation& operation, int64_t rank, Exchange& exchange) {
  for (size_t leaf = 0; leaf < node.leaves.size(); ++leaf) {
    if (node.leaves[leaf].tensor == nullptr) continue;
    (node.leaves[leaf].is_output ? exchange.received : exchange.sent).push_back(leaf);
  }
  const bool is_root = exchange.root == rank;
  switch (operation.pattern) {
    case kAllReduce:
      return;
    case kPointToPoint:
      return (operation.is_receive ? exchange.sent : exchange.received).clear();
    case kBroadcast:
      if (!is_root) exchange.sent.clear();
      return;
    case kReduce:
      if (!is_root) exchange.received.clear();
      return;
    default:
      // The framework's own calls are recorded with just what they send and what they fill.
      if (!node.record->op.starts_with("torch.ops.")) drop_mirrored_operands(node, exchange);
  }
}

// The number in "<subject>.<n>.forward". It was given when the call was launched.
int64_t counter_of(const Node& node) {
  const std::string_view rest =
      std::string_view(node.record->name).substr(node.recorded_subject().size());
  if (rest.empty()) return 0;
  return parse_index(rest.substr(1, rest.rfind('.') - 1)).value_or(0);
}

// Calls of one name are in the order of their counters. Between two names, such as send and isend,
// only the order of completion is known.
void number(const Graph& graph, const std::vector<Exchange*>& of_channel) {
  std::map<std::string_view, std::vector<Exchange*>> by_name;
  for (Exchange* exchange : of_channel) by_name[graph[exchange->node].subject].push_back(exchange);
  for (auto& [name, calls] : by_name) {
    std::ranges::sort(calls, std::greater<>(),
                      [&](const Exchange* call) { return counter_of(graph[call->node]); });
  }
  int64_t sequence = 0;
  for (const Exchange* completed : of_channel) {
    std::vector<Exchange*>& calls = by_name[graph[completed->node].subject];
    calls.back()->key.sequence = sequence++;
    calls.pop_back();
  }
}

}  // namespace

std::vector<int64_t> Channel::members() const {
  return pattern == kPointToPoint ? std::vector<int64_t>{sender, receiver} : group;
}

uint64_t hash_of(const Channel& channel) {
  uint64_t hash = mixed(0, static_cast<uint64_t>(channel.pattern));
  for (const int64_t rank : channel.group) hash = mixed(hash, static_cast<uint64_t>(rank));
  for (const int64_t part : {channel.sender, channel.receiver, channel.tag})
    hash = mixed(hash, static_cast<uint64_t>(part));
  return hash;
}

std::vector<Exchange> find_exchanges(const Graph& graph, int64_t rank) {
  std::vector<Exchange> exchanges;
  size_t last_of_model = kNone;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const Record& record = *node.record;
    if (!node.is_outside_modules() || record.phase != Phase::kForward) last_of_model = index;
    const Operation* operation = operation_of(node);
    if (operation == nullptr) continue;
    Exchange exchange{{channel_of(node, *operation, rank)}, index};
    if (operation->pattern != kPointToPoint) {
      exchange.root = integer_or(record.collective["peer"], kUnknownRank);
    }
    // The root of a gather is the only one with results, and data_mode may leave all out.
    const bool shows_results =
        record.has_outputs && (operation->pattern != kGather || exchange.root == rank);
    exchange.is_complete = record.raised.empty() && !(shows_results && record.outputs.empty());
    find_operands(node, *operation, rank, exchange);
    exchanges.push_back(std::move(exchange));
  }
  std::map<Channel, std::vector<Exchange*>> channels;
  for (Exchange& exchange : exchanges) {
    exchange.is_trailing = last_of_model != kNone && exchange.node > last_of_model;
    channels[exchange.key.channel].push_back(&exchange);
  }
  for (const auto& [channel, of_channel] : channels) number(graph, of_channel);
  return exchanges;
}

}  // namespace tensorprobe
