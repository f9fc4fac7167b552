#pragma once

// Where two tensors differ, element by element. A complex number counts as its two parts.

#include "tensorprobe/base/number.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe {

// An element is close if |t - g| <= absolute + relative * |g|. NaN is close to NaN.
struct Tolerances {
  double absolute = 0;
  double relative = 0;
};

struct Closeness {
  struct Element {
    int64_t index;
    Number target;
    Number golden;
  };

  int64_t count = 0;
  int64_t not_close = 0;
  std::vector<Element> first_not_close;

  // The relative error is |t - g| / max(|t|, |g|). Both are infinite where just one is finite.
  double max_absolute_error = 0;
  double max_relative_error = 0;
  int64_t within_one_thousandth = 0;
  int64_t within_one_hundredth = 0;
};

// The two must have equally many elements, and both or neither be complex.
Closeness closeness(TensorReader& target, TensorReader& golden, Tolerances tolerances,
                    size_t most_listed);

// The next elements of a tensor. 64-bit integers stay exact.
std::vector<Number> next_numbers(TensorReader& reader, int64_t count);

}  // namespace tensorprobe
