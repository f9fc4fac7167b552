#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/compare/lineage.h"
#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// What the ranks put into each exchange of one step: how far apart the runs are in it, and why.
class Deliveries {
 public:
  // What a rank is delivered.
  struct Delivery {
    Lineage lineage;  // With the distances of all parts added up.
    bool is_whole;    // No part is missing.
  };

  // The distances are known before a rank is judged.
  void announce(const StepPair& pair, const Exchange& exchange);
  void post(int64_t rank, const Exchange& exchange, const Lineage& lineage);

  // Whether each part that has been announced has also been posted.
  bool is_ready(const StepPair& pair, const Exchange& exchange) const;
  Delivery collect(const StepPair& pair, const Exchange& exchange) const;

 private:
  struct Part {
    Lineage lineage;
    std::vector<double> sketch;  // In the target, of a point-to-point message.
    bool is_posted = false;
  };
  using Parts = std::map<int64_t, Part>;  // By rank.

  const Parts* parts_of(const StepPair& pair, const Exchange& exchange) const;

  std::map<ExchangeKey, Parts> parts_;
};

}  // namespace tensorprobe
