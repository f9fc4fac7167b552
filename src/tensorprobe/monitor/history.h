#pragma once

#include <array>
#include <cstddef>

namespace tensorprobe::monitor {

// The latest sizes of a series, all positive, and figures of them that a few outliers cannot move.
class History {
 public:
  static constexpr size_t kLength = 64;

  void add(double size);

  size_t count() const { return count_ < kLength ? count_ : kLength; }
  // With fewer sizes it says little, and a young run changes fast.
  bool is_settled() const { return count_ >= 20; }
  // The rest need at least one size.
  double highest(size_t latest) const;
  // It may lag by a quarter of the sizes.
  double rough_median() const { return rough_median_; }
  double quantile(double share) const;
  // The standard deviation of the logarithms, from their median absolute deviation.
  double spread() const;

 private:
  std::array<double, kLength> sizes_{};
  size_t count_ = 0;
  double rough_median_ = 0;
};

}  // namespace tensorprobe::monitor
