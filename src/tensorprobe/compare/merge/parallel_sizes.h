#pragma once

#include <cstdint>
#include <string>

namespace tensorprobe {

// What the user says of one run's parallel layout. A size of 0 is to be found from the records.
struct ParallelSizes {
  int64_t ranks = 0;
  int64_t tensor = 0;
  int64_t pipeline = 0;
  int64_t virtual_stages = 0;
  std::string order = "tp-cp-ep-dp-pp";  // The axis along which ranks are neighbours comes first.

  bool is_given() const { return ranks + tensor + pipeline + virtual_stages > 0; }

  // Throws if the order cannot be read, or the sizes contradict each other.
  void check() const;

  // Where one of `count` ranks lies along "tp", "dp" or "pp". A size of 0 counts as 1.
  int64_t coordinate(std::string_view axis, int64_t rank, int64_t count) const;
};

}  // namespace tensorprobe
