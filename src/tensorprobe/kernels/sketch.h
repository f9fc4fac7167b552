#pragma once

// The count sketch. Its sign and bucket functions are part of the recording format, and are
// specified with test vectors in docs/sketch.md. They can never change.
//
// A logical index splits into tile, row and lane. A fixed table folds each tile into 32 partial
// sums, which a hash of the tile's number then signs and permutes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorprobe/base/random.h"
#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

inline constexpr size_t kBuckets = 32;
inline constexpr size_t kTileRows = 128;
inline constexpr size_t kTileSize = kTileRows * kBuckets;

using Sketch = std::array<double, kBuckets>;

// How the 32 lanes of a row, or the 32 partial sums of a tile, are passed on.
struct Scramble {
  uint32_t negated;  // Bit i set: entry i changes its sign.
  uint32_t mask;     // Entry i goes to position i ^ mask.

  double sign(size_t entry) const { return ((negated >> entry) & 1U) != 0 ? -1.0 : 1.0; }
};

// Output number `key` of SplitMix64 with seed 54. Under this seed a constant tile's partial sums
// have the tile's own norm, so the table that all tiles share does not bias constant errors.
constexpr uint64_t sketch_hash(uint64_t key) { return random_bits(54, key); }

// Each mask occurs once in every aligned run of 32 rows.
inline constexpr auto kRowScrambles = [] {
  std::array<Scramble, kTileRows> rows{};
  for (size_t row = 0; row < kTileRows; ++row) {
    rows[row].negated = static_cast<uint32_t>(sketch_hash(row));
    const size_t first = row - row % kBuckets;
    for (size_t other = first; other < first + kBuckets; ++other) {
      if (sketch_hash(other) < sketch_hash(row)) ++rows[row].mask;
    }
  }
  return rows;
}();

Scramble tile_scramble(uint64_t tile);

// Adds a tile's partial sums to the sketch.
void add_tile(Sketch& sketch, uint64_t tile, const Sketch& partial_sums);

// Whether tiles are summed, and the sketch is stored, in float32. That holds each value of such a
// dtype exactly, and each sum over a tile of an integer one. The others use float64.
bool sketches_in_float(DType dtype);

// Values at or beyond these limits would drown the rest, and are left out of the sketch, as NaN is.
struct MaskLimits {
  double low;
  double high;

  bool keeps(double value) const { return value > low && value < high; }
};
MaskLimits mask_limits(DType dtype);

// Brings the squares of mask-sized values into the range of the dtype's arithmetic.
double masked_scale(DType dtype);

// What stands for a left-out value in the sketch of positions: -1 low, 1 high, and this for NaN.
inline constexpr double kNaNCode = 2;

// The L2 distance of two sketches, which estimates that of their tensors.
double sketch_distance(std::span<const double> a, std::span<const double> b);
double sketch_norm(std::span<const double> sketch);

}  // namespace tensorprobe
