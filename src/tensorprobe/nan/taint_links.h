#pragma once

// Gives each taint that came from another rank its sources there.

#include <array>
#include <map>

#include "tensorprobe/nan/taint_tracer.h"

namespace tensorprobe {

// The parcels that it is given have the numbers of its taints and its channels.
class TaintLinks {
 public:
  TaintLinks(Taints& taints, const ChannelBook& channels) : taints_(taints), channels_(channels) {}

  // Ranks come in ascending order.
  void add(int64_t rank, std::span<const Passage> passages, const TracedStep& traced);

  // Call it when all ranks of a step have been added. What a rank receives before its next model
  // call may be sent in the next step, so it is tried again then. Returns whether any is waiting.
  bool link();

 private:
  struct Senders {
    std::vector<Parcel> parcels;
    size_t ranks = 0;
    // The taints that stand for them all: for receivers without NaN, and for those with it.
    std::array<std::optional<size_t>, 2> crowds;
  };

  struct Step {
    std::map<Passage, Senders> by_key;
    std::map<std::string, Senders> by_label;
    std::map<uint64_t, Senders> unkeyed;  // By fingerprint, as is the next.
    std::map<uint64_t, Senders> copies;
    std::map<Passage, std::vector<int64_t>> present;
  };

  bool is_copy(const Passage& key) const;
  bool can_carry(const Passage& sent, const Parcel& received) const;
  void enlist(const Parcel& parcel, Senders& senders) const;
  void add_source(const Parcel& sent, const Parcel& received);
  void add_sources(Senders* senders, const Parcel& received);
  size_t crowd_of(const Senders& senders, bool has_nan);
  void find_senders(const Parcel& parcel, bool is_retry);
  void find_by_contents(const Parcel& parcel, Step& step);
  void explain_orphan(const Passage& key, Taint& taint) const;

  Taints& taints_;
  const ChannelBook& channels_;
  Step current_;
  Step previous_;
  std::vector<Parcel> incoming_;
  std::vector<Parcel> waiting_;
};

}  // namespace tensorprobe
