#pragma once

// Checks by their sketches that all-reduces, reduces and broadcasts delivered what was put in.

#include <map>
#include <set>
#include <span>

#include "tensorprobe/nan/channel_book.h"
#include "tensorprobe/nan/taint.h"

namespace tensorprobe {

struct CheckedDeliveries {
  int64_t checked = 0;
  int64_t unchecked = 0;
  std::vector<Finding> findings;      // The first is the earliest.
  std::vector<std::string> problems;  // Why some that all ranks recorded were not checked.
};

// What the check needs of a tensor.
struct Gist {
  int64_t size = 0;
  bool is_read = false;
  bool is_linear = false;  // Whether the sketch of a sum of such is the sum of their sketches.
  bool is_finite = true;
  bool has_nan = false;
  double highest = 0;
  double lowest = 0;
  double norm = 0;
  double rounding = 0;
  double sketch_error = 0;
  uint64_t fingerprint = 0;
  std::string checksum;
  std::vector<double> sketch;
};

// One rank's part in an exchange.
struct Contribution {
  Site site;
  Passage key;
  int64_t root = kUnknownRank;
  bool is_complete = false;
  bool is_trailing = false;
  std::string reduction;
  std::vector<Gist> sent;
  std::vector<Gist> received;
};

// To those exchanges that can be checked.
std::vector<Contribution> contributions_of(const Graph& graph, const Location& location,
                                           std::span<const Exchange> exchanges,
                                           ChannelBook& channels);

// Of one step.
class DeliveryCheck {
 public:
  void add(int64_t rank, std::vector<Contribution> parts);
  CheckedDeliveries finish(const ChannelBook& channels) const;

 private:
  // By channel, then by rank, then by sequence.
  std::map<size_t, std::map<int64_t, std::vector<Contribution>>> parts_;
  std::set<int64_t> ranks_;
};

}  // namespace tensorprobe
