#include "tensorprobe/kernels/accumulator.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <type_traits>

#include "tensorprobe/kernels/decode.h"

namespace tensorprobe {
namespace {

template <typename T>
constexpr bool kIsFloat = std::is_same_v<T, float>;
template <typename T>
constexpr DType kArithmetic = kIsFloat<T> ? DType::kFloat32 : DType::kFloat64;

// Whether the squares that matter in a tile neither overflowed nor vanished in T.
template <typename T>
bool squares_are_sound(const TileSums& sums) {
  const double largest = std::max(sums.max, -sums.min);
  return std::isfinite(sums.squares) &&
         (largest == 0 || largest > (kIsFloat<T> ? 0x1p-45 : 0x1p-470));
}

// On the heap: static thread-local storage is scarce in a library that is loaded late.
template <typename Scratch>
Scratch& scratch_of_this_thread() {
  thread_local const auto scratch = std::make_unique<Scratch>();
  return *scratch;
}

}  // namespace

void Totals::merge(const Totals& other) {
  max = std::max(max, other.max);
  min = std::min(min, other.min);
  kept_sum += other.kept_sum;
  kept_squares += other.kept_squares;
  masked_sum += other.masked_sum;
  masked_squares += other.masked_squares;
  left_out += other.left_out;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    sketch[bucket] += other.sketch[bucket];
    positions[bucket] += other.positions[bucket];
  }
}

template <typename T>
struct Accumulator<T>::Scratch {
  alignas(64) std::array<T, kTileSize> kept;
  alignas(64) std::array<T, kTileSize> codes;
  alignas(64) std::array<T, kTileSize> masked;
};

template <typename T>
Accumulator<T>::Accumulator(DType dtype)
    : dtype_(dtype),
      item_size_(traits(dtype).size),
      limits_(mask_limits(dtype)),
      masked_scale_(static_cast<T>(masked_scale(dtype))),
      scratch_(scratch_of_this_thread<Scratch>()) {}

template <typename T>
void Accumulator<T>::add(const std::byte* packed, size_t count, uint64_t first_index) {
  while (count > 0) {
    const uint64_t tile = first_index / kTileSize;
    const size_t length = std::min<size_t>(count, kTileSize - first_index % kTileSize);
    if (tile != staged_tile_) flush_staged();
    if (length < kTileSize || !try_whole_tile(packed, tile)) stage(packed, length, first_index);
    packed += length * item_size_;
    first_index += length;
    count -= length;
  }
}

template <typename T>
const Totals& Accumulator<T>::finish() {
  flush_staged();
  return totals_;
}

// The common case: a full tile with no unusual value.
template <typename T>
bool Accumulator<T>::try_whole_tile(const std::byte* packed, uint64_t tile) {
  TileSums sums;
  const std::byte* upcoming = packed + kTileSize * item_size_;
  if (dtype_ == kArithmetic<T> || dtype_ == DType::kBFloat16) {
    sum_tile(dtype_, packed, upcoming, sums);
  } else {
    decode(dtype_, packed, kTileSize, scratch_.kept.data());
    sum_tile(kArithmetic<T>, scratch_.kept.data(), scratch_.kept.data(), sums);
  }
  if (!squares_are_sound<T>(sums) || !limits_.keeps(sums.max) || !limits_.keeps(sums.min)) {
    return false;
  }
  totals_.max = std::max(totals_.max, sums.max);
  totals_.min = std::min(totals_.min, sums.min);
  totals_.kept_squares += sums.squares;
  add_kept(sums, tile);
  return true;
}

// Copies part of a tile into place. What no run covers counts as zero in the sums.
template <typename T>
void Accumulator<T>::stage(const std::byte* packed, size_t count, uint64_t first_index) {
  const size_t offset = first_index % kTileSize;
  T* values = scratch_.kept.data() + offset;
  std::fill(scratch_.kept.data() + staged_end_, values, T{0});
  decode(dtype_, packed, count, values);
  staged_tile_ = first_index / kTileSize;
  staged_end_ = offset + count;

  const Extremes extremes = find_extremes(values, count);
  totals_.max = std::max(totals_.max, extremes.max);
  totals_.min = std::min(totals_.min, extremes.min);
  if (!extremes.has_nan && limits_.keeps(extremes.max) && limits_.keeps(extremes.min)) return;
  if (!staged_left_out_) {
    scratch_.codes.fill(0);
    scratch_.masked.fill(0);
    staged_left_out_ = true;
  }
  const Split<T> split{values, scratch_.codes.data() + offset, scratch_.masked.data() + offset,
                       masked_scale_};
  totals_.left_out += split_left_out(split, count, limits_);
}

template <typename T>
void Accumulator<T>::flush_staged() {
  if (staged_end_ == 0) return;
  std::fill(scratch_.kept.data() + staged_end_, scratch_.kept.data() + kTileSize, T{0});
  TileSums sums;
  const auto sum = [&](const auto& tile) {
    sum_tile(kArithmetic<T>, tile.data(), tile.data(), sums);
  };
  sum(scratch_.kept);
  add_kept(sums, staged_tile_);
  if (squares_are_sound<T>(sums)) {
    totals_.kept_squares += sums.squares;
  } else {
    for (const long double value : scratch_.kept) totals_.kept_squares += value * value;
  }
  if (staged_left_out_) {
    sum(scratch_.codes);
    add_tile(totals_.positions, staged_tile_, sums.partial_sums);
    sum(scratch_.masked);
    const long double scale = masked_scale_;
    totals_.masked_sum += sums.sum / scale;
    totals_.masked_squares += sums.squares / scale / scale;
  }
  staged_end_ = 0;
  staged_left_out_ = false;
}

template <typename T>
void Accumulator<T>::add_kept(const TileSums& sums, uint64_t tile) {
  totals_.kept_sum += sums.sum;
  add_tile(totals_.sketch, tile, sums.partial_sums);
}

template class Accumulator<float>;
template class Accumulator<double>;

}  // namespace tensorprobe
