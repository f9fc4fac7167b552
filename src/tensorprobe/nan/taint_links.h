#pragma once

// Gives each taint that came from another rank its sources there.

#include <map>
#include <set>

#include "tensorprobe/nan/taint_tracer.h"

namespace tensorprobe {

class TaintLinks {
 public:
  void add(const Location& location, std::span<const Exchange> exchanges, const TracedStep& traced);

  // Call it when all ranks of a step have been added. What a rank receives before its next model
  // call may be sent in the next step, so it is tried again then. Returns whether any is waiting.
  bool link(Taints& taints);

 private:
  struct Step {
    std::map<ExchangeKey, std::vector<Parcel>> by_key;
    std::map<std::string, std::vector<Parcel>> by_label;
    std::map<uint64_t, std::vector<Parcel>> by_fingerprint;
    std::map<ExchangeKey, std::set<int64_t>> present;
  };

  void find_senders(const Parcel& parcel, bool is_retry, Taints& taints) const;
  void explain_orphan(const Parcel& parcel, Taint& taint) const;

  Step current_;
  Step previous_;
  std::vector<Parcel> incoming_;
  std::vector<Parcel> waiting_;
};

}  // namespace tensorprobe
