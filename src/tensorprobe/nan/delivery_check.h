#pragma once

// Checks by their sketches that all-reduces, reduces and broadcasts delivered what was put in.

#include <map>
#include <span>

#include "tensorprobe/compare/exchanges.h"
#include "tensorprobe/nan/taint.h"

namespace tensorprobe {

struct Deliveries {
  int64_t checked = 0;
  int64_t unchecked = 0;
  std::vector<Finding> findings;      // The first is the earliest.
  std::vector<std::string> problems;  // Why some that all ranks recorded were not checked.
};

// Of one step.
class DeliveryCheck {
 public:
  void add(const Graph& graph, const Location& location, std::span<const Exchange> exchanges);
  Deliveries finish() const;

  // One rank's part in an exchange.
  struct Part {
    Site site;
    Exchange exchange;
    std::string reduction;
    std::vector<TensorInfo> sent;
    std::vector<TensorInfo> received;
  };

 private:
  std::map<Channel, std::map<int64_t, std::vector<Part>>> parts_;  // By rank, then by sequence.
  std::vector<int64_t> ranks_;
};

}  // namespace tensorprobe
