#pragma once

// Finds the weights that hold given values, without reading each against each.

#include <array>
#include <functional>
#include <map>

#include "tensorprobe/checkpoint/weight.h"

namespace tensorprobe::checkpoint {

// A few elements of a weight's diagonal, which transposing leaves in place.
struct Sample {
  std::array<double, 8> values{};
  double slack = 0;  // What rounding to the weight's dtype may have done to the smallest.

  // Throws if the weight cannot be read.
  explicit Sample(const Weight& weight);

  // Then it says little about which weight this is.
  bool is_constant() const;
};

class ValueIndex {
 public:
  struct Match {
    const Weight* weight;
    bool is_transposed;
  };

  explicit ValueIndex(const std::vector<const Weight*>& weights);

  // A weight that `wanted` is, but for rounding or transposing. Among several, that with the most
  // similar name. Weights that cannot be read match nothing.
  std::optional<Match> find(const Weight& wanted, bool accepts_constant,
                            const std::function<bool(const Weight&)>& is_eligible);

 private:
  struct Group {
    std::vector<const Weight*> unread;
    std::vector<std::pair<const Weight*, Sample>> sampled;
  };

  std::map<Shape, Group> groups_;  // By their extents, sorted.
};

}  // namespace tensorprobe::checkpoint
