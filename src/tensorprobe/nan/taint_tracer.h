#pragma once

// Follows NaN and Inf through one step of one rank. It needs nothing of the other ranks.

#include <set>

#include "tensorprobe/nan/channel_book.h"
#include "tensorprobe/nan/taint_flow.h"

namespace tensorprobe {

// A taint that may have left its rank, or come from another.
struct Parcel {
  size_t taint = 0;
  uint64_t fingerprint = 0;
  std::optional<Passage> key;   // Nothing where no record says who took part.
  std::string label;            // Without a key: what other ranks call the same thing, if known.
  bool is_unexplained = false;  // It is taken to have come only because it has no source.
};

// A taint that the rank's next step may meet again.
struct LastingTaint {
  uint64_t fingerprint = 0;
  size_t place = 0;  // Among those that its step added.
  Taint outline;     // Without its words and its sources.
};

// What a step leaves to the next.
struct Carryover {
  std::vector<LastingTaint> taints;
  std::optional<std::set<std::string>> tainted_buffers;  // Nothing if it recorded no buffers.
};

// Its taints are numbered from 0: first those that it was left, and then its own.
struct TracedStep {
  std::vector<Symptom> symptoms;
  std::vector<Parcel> outgoing;
  std::vector<Parcel> incoming;
  Taints taints;  // Its own.
  Carryover carryover;
};

TracedStep trace_taints(const Graph& graph, const Location& location,
                        std::span<const Exchange> exchanges, const Carryover& earlier,
                        ChannelBook& channels);

}  // namespace tensorprobe
