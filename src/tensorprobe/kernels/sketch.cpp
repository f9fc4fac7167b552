#include "tensorprobe/kernels/sketch.h"

#include <bit>
#include <cmath>

namespace tensorprobe {

Scramble tile_scramble(uint64_t tile) {
  const uint64_t bits = sketch_hash(kTileRows + tile);
  return {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 59)};
}

void add_tile(Sketch& sketch, uint64_t tile, const Sketch& partial_sums) {
  const Scramble scramble = tile_scramble(tile);
#pragma GCC unroll 32
  for (size_t entry = 0; entry < kBuckets; ++entry) {
    // A branch on a random bit would cost as much as a tenth of the whole tile.
    const uint64_t sign = uint64_t{scramble.negated >> entry} << 63;
    sketch[entry ^ scramble.mask] +=
        std::bit_cast<double>(std::bit_cast<uint64_t>(partial_sums[entry]) ^ sign);
  }
}

bool sketches_in_float(DType dtype) {
  const DTypeTraits& type = traits(traits(dtype).component);
  return type.size <= (type.is_exact() ? 1 : sizeof(float));
}

MaskLimits mask_limits(DType dtype) {
  constexpr double kHuge = 0x1p99;
  // float16's minimum is -65504, and a score is often added to it.
  return {traits(dtype).component == DType::kFloat16 ? -64512.0 : -kHuge, kHuge};
}

double masked_scale(DType dtype) {
  if (!sketches_in_float(dtype)) return 0x1p-520;
  return dtype == DType::kFloat16 ? 1 : 0x1p-90;
}

double sketch_distance(std::span<const double> a, std::span<const double> b) {
  long double squares = 0;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    const long double difference = a[bucket] - b[bucket];
    squares += difference * difference;
  }
  return static_cast<double>(std::sqrt(squares));
}

double sketch_norm(std::span<const double> sketch) { return sketch_distance(sketch, Sketch{}); }

}  // namespace tensorprobe
