#pragma once

// Follows NaN and Inf through the steps of one rank.

#include <set>

#include "tensorprobe/nan/taint_flow.h"

namespace tensorprobe {

// A taint that may have left its rank, or come from another.
struct Parcel {
  size_t taint;
  uint64_t fingerprint;
  std::optional<ExchangeKey> key;  // Nothing where no record says who took part.
  std::string label;               // Without a key: what other ranks call the same thing, if known.
};

struct TracedStep {
  std::vector<Symptom> symptoms;
  std::vector<Parcel> outgoing;
  std::vector<Parcel> incoming;
};

class TaintTracer {
 public:
  // Adds the step's taints to `taints`. Steps come in order.
  TracedStep trace(const Graph& graph, const Location& location,
                   std::span<const Exchange> exchanges, Taints& taints);

 private:
  // Of the last step.
  Fingerprints fingerprints_;
  std::optional<std::set<std::string>> tainted_buffers_;  // Nothing if it recorded no buffers.
};

}  // namespace tensorprobe
