#pragma once

// Turns runs of packed elements into running totals, a tile at a time. Private to the kernels.

#include <limits>

#include "tensorprobe/kernels/tile.h"

namespace tensorprobe {

// Sums are long double for its range: the square of a float64 may not fit in one.
struct Totals {
  double max = -std::numeric_limits<double>::infinity();
  double min = std::numeric_limits<double>::infinity();
  long double kept_sum = 0;
  long double kept_squares = 0;
  long double masked_sum = 0;
  long double masked_squares = 0;
  LeftOutCounts left_out;
  Sketch sketch{};
  Sketch positions{};

  void merge(const Totals& other);
};

// T is the arithmetic within a tile: float or double.
template <typename T>
class Accumulator {
 public:
  // `dtype` is a real dtype. One thread may use one accumulator at a time.
  explicit Accumulator(DType dtype);

  // Adds elements that have consecutive logical indices. Indices must rise from call to call.
  void add(const std::byte* packed, size_t count, uint64_t first_index);
  const Totals& finish();

 private:
  bool try_whole_tile(const std::byte* packed, uint64_t tile);
  void stage(const std::byte* packed, size_t count, uint64_t first_index);
  void flush_staged();
  void add_kept(const TileSums& sums, uint64_t tile);

  struct Scratch;

  DType dtype_;
  size_t item_size_;
  MaskLimits limits_;
  T masked_scale_;
  Scratch& scratch_;
  Totals totals_;
  uint64_t staged_tile_ = 0;
  size_t staged_end_ = 0;
  bool staged_left_out_ = false;
};

extern template class Accumulator<float>;
extern template class Accumulator<double>;

}  // namespace tensorprobe
