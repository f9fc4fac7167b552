#pragma once

// Names each communication of one rank so that the ranks that took part in it can be matched up.

#include <optional>
#include <vector>

#include "tensorprobe/compare/graph.h"

namespace tensorprobe {

enum class Pattern : uint8_t {
  kPointToPoint,
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
};

inline constexpr int64_t kUnknownRank = -1;

// Exchanges that happen in the same order on all who take part. Ranks are global.
struct Channel {
  Pattern pattern;
  std::vector<int64_t> group;
  // Only for point-to-point calls. A receive from any source may not know its sender.
  int64_t sender = kUnknownRank;
  int64_t receiver = kUnknownRank;
  int64_t tag = 0;

  // The group, or the sender and the receiver.
  std::vector<int64_t> members() const;

  auto operator<=>(const Channel&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The same on all who take part.
uint64_t hash_of(const Channel& channel);

struct ExchangeKey {
  Channel channel;
  int64_t sequence = 0;  // From 0 in each step, in the order of launching.

  auto operator<=>(const ExchangeKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One rank's part in an exchange.
struct Exchange {
  ExchangeKey key;
  size_t node;                   // Of the graph, which is also the record's number in the trace.
  std::vector<size_t> sent;      // The node's input leaves that this rank contributes.
  std::vector<size_t> received;  // Its output leaves that the exchange delivers to this rank.
  int64_t root = kUnknownRank;   // Of a broadcast, reduce, gather or scatter.
  bool is_complete = false;      // Else it raised, or was never seen to end, and has no results.

  // It comes after the step's last use of a model. A step begins with a model's call, so what a
  // rank receives before that call stands here, at the end of the step before (or in no step). The
  // sender may have it in the next step, and the channel's sequence numbers are then shifted.
  bool is_trailing = false;
};

// In the order of the records, which is that of completion. Input leaves that are not `sent` are
// buffers, whose contents do not matter. Records that do not say who took part, as msprobe's do
// not, are left out.
std::vector<Exchange> find_exchanges(const Graph& graph, int64_t rank);

}  // namespace tensorprobe
