#pragma once

// How much a sound compiler may stray on a whole module. The eager call is run again with the
// errors of rounding_noise.h in each operator. It keeps its dtypes and its device, because in
// float64 it would draw other masks and take other branches. An error of one rounding would then
// mostly be rounded away, so errors are made larger, and their effect is scaled back.

#include <span>
#include <string_view>
#include <utility>

#include "tensorprobe/check/rounding_noise.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

class ModuleNoise {
 public:
  explicit ModuleNoise(ReducedProducts reduced) : reduced_(reduced) {}

  // Of the plain eager run: each operator on floating tensors, and each that rounds to `dtype`.
  void meet(std::string_view name);
  void observe(const OperatorUse& use, DType dtype);

  const NoiseProfile& profile() const { return profile_; }
  // What a noisy run's departures are multiplied by.
  double scale() const;
  // Whether two plain runs, given as pairs of results, differ by no more than atomic sums do.
  bool repeats(std::span<const std::pair<View, View>> results) const;

  // Whether errors in such an input would outlast the rounding to its dtype.
  bool disturbs_input(const OperatorUse& use, DType dtype) const;
  // `values` are those of a tensor of `dtype`. `first` has the first input's, or is empty.
  void disturb_input(const OperatorUse& use, DType dtype, std::span<double> values);
  void disturb_output(const OperatorUse& use, size_t index, DType dtype, std::span<double> values,
                      std::span<const double> first);

 private:
  OperatorNoise noise_of(const OperatorUse& use, DType dtype) const;

  ReducedProducts reduced_;
  NoiseProfile profile_;
  double unit_ = 0;  // Of the coarsest dtype.
  bool makes_choices_ = false;
  uint64_t seed_ = 0;
};

// Small whole numbers, such as positions, are exact. With noise they would be wrong indices.
bool holds_whole_numbers(const View& view);

}  // namespace tensorprobe
