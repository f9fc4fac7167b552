#pragma once

// A warp's sums over one band of a tile.
//
// Thread 4s + q takes four octets: for h from 0 to 3, octet q ^ h of the row of rank 8h + s.
// Element j of each of them then has the same `middle` (docs/sketch.md), 8q + (j ^ s). So a thread
// needs only eight partial sums, at indices that are known when it is compiled, and four neighbours
// read one whole row.

#include "formats.h"
#include "octets.h"

namespace tensorprobe::cuda {

constexpr U32 kWholeWarp = 0xFFFFFFFF;
constexpr U32 kAllPresent = 0xFFFFFFFF;

TENSORPROBE_DEVICE U64 hash_of(U64 key) {
  U64 bits = 54 + (key + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// A thread's place, which is the same in every tile.
struct Seat {
  U32 places;   // A byte for each of its octets: which of the band's 128 that is.
  U32 negated;  // A bit for each of its elements.
  U32 middle;   // The partial sum that it finishes, and the bucket that it keeps.
};

TENSORPROBE_DEVICE Seat seat_of(const Job& job, U32 thread) {
  // By way of a shuffle, since the compiler would look a parameter up again in every round.
  const U32 row_of_lane = job.row_of_rank[thread % kTileThreads];
  const U32 s = thread % kWarpSize / 4;
  const U32 q = thread % 4;
  Seat seat{0, 0, 8 * q + s};
#pragma unroll
  for (U32 h = 0; h < 4; ++h) {
    const U32 row = __shfl_sync(kWholeWarp, row_of_lane, 8 * h + s);
    seat.places |= (row % kWarpSize * 4 + (q ^ h)) << 8 * h;
    seat.negated |= (static_cast<U32>(hash_of(row)) >> 8 * (q ^ h) & 0xFF) << 8 * h;
  }
  return seat;
}

TENSORPROBE_DEVICE float negated_if(U32 bits, U32 bit, float value) {
  return __uint_as_float(__float_as_uint(value) ^ (bits << (31 - bit) & 0x80000000));
}
template <typename T>
TENSORPROBE_DEVICE T negated_if(U32 bits, U32 bit, T value) {
  return (bits >> bit & 1) != 0 ? -value : value;
}

// From each thread's eight partial sums to what the band adds to the thread's bucket.
template <typename Real>
TENSORPROBE_DEVICE Real fold(Real (&partial)[8], const Seat& seat, U64 tile_hash) {
#pragma unroll
  for (U32 level = 0; level < 3; ++level) {
    const U32 half = 4 >> level;
#pragma unroll
    for (U32 j = 0; j < 4; ++j) {
      if (j < half) partial[j] += __shfl_xor_sync(kWholeWarp, partial[j + half], 4 * half);
    }
  }
  const Real sum = negated_if(static_cast<U32>(tile_hash), seat.middle, partial[0]);
  const U32 mask = static_cast<U32>(tile_hash >> 59);
  return __shfl_xor_sync(kWholeWarp, sum, 4 * (mask % 8) + mask / 8);
}

// What a thread has found in all its bands.
template <typename F>
struct Totals {
  using Real = typename F::Real;
  using Value = typename F::Value;
  using Octets = Octet<typename F::Bits>[4];

  Value max = F::lowest();
  Value min = F::highest();
  double sketch = 0;
  double sum = 0;
  double squares = 0;
  U64 xor_sum = 0;

  double tiny_squares = 0;
  double masked_sum = 0;
  double masked_squares = 0;
  int positions = 0;
  U32 nan_count = 0;
  U32 inf_count = 0;
  U32 left_out_count = 0;

  // The common case, in which all elements are there. If any in the warp is unusual, it returns
  // false, and has changed only the extremes.
  TENSORPROBE_DEVICE bool try_add_plain(const Octets& octets, const Seat& seat, U64 tile_hash,
                                        const float* byte_values) {
    Real partial[8];
    Real sums[4];
    Real sums_of_squares[4];
    Value high = F::lowest();
    Value low = F::highest();
#pragma unroll
    for (U32 h = 0; h < 4; ++h) {
#pragma unroll
      for (U32 j = 0; j < 8; ++j) {
        const Value value = F::value(octets[h].get(j), byte_values);
        const Real real = static_cast<Real>(value);
        const Real term = negated_if(seat.negated, 8 * h + j, real);
        high = larger(high, value);
        low = smaller(low, value);
        partial[j] = h == 0 ? term : partial[j] + term;
        sums[h] = j == 0 ? real : sums[h] + real;
        sums_of_squares[h] = j == 0 ? real * real : plus_square(sums_of_squares[h], real);
      }
    }
    max = larger(max, high);
    min = smaller(min, low);
    const Real band_squares =
        (sums_of_squares[0] + sums_of_squares[1]) + (sums_of_squares[2] + sums_of_squares[3]);
    const Real largest = larger(static_cast<Real>(high), -static_cast<Real>(low));
    // A NaN fails the first of these.
    const bool is_plain = band_squares >= 0 && static_cast<Real>(low) > F::kLow &&
                          largest < F::kMostSound && (largest > F::kLeastSound || largest == 0);
    // Without a branch, or the compiler moves the sums behind it and holds all 32 values till then.
    const Real band_sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Real band_sketch = fold(partial, seat, tile_hash);
    const bool are_all_plain = __all_sync(kWholeWarp, is_plain);
    sum += are_all_plain ? band_sum : 0;
    squares += are_all_plain ? band_squares : 0;
    sketch += are_all_plain ? band_sketch : 0;
    return are_all_plain;
  }

  // `present` has a bit for each element. It uses up the octets.
  TENSORPROBE_DEVICE void add_any(const Job& job, Octets& octets, U32 present, const Seat& seat,
                                  U64 tile_hash, const float* byte_values) {
    Real partial[8] = {};
    int codes[8] = {};
#pragma unroll 1
    for (U32 negated = seat.negated; present != 0; present >>= 8, negated >>= 8) {
#pragma unroll
      for (U32 j = 0; j < 8; ++j) {
        if ((present >> j & 1) == 0) continue;
        const Value value = F::value(octets[0].get(j), byte_values);
        const Real real = static_cast<Real>(value);
        max = larger(max, value);
        min = smaller(min, value);
        if (real > F::kLow && real < F::kHigh) {
          partial[j] += negated_if(negated, j, real);
          keep(real);
        } else {
          codes[j] += negated_if(negated, j, leave_out(real, job.masked_scale));
        }
      }
#pragma unroll
      for (U32 h = 0; h < 3; ++h) octets[h] = octets[h + 1];
    }
    sketch += fold(partial, seat, tile_hash);
    positions += fold(codes, seat, tile_hash);
  }

  TENSORPROBE_DEVICE void keep(double value) {
    sum += value;
    if (sizeof(Real) == 8 && fabs(value) < kTiny) {
      tiny_squares = plus_square(tiny_squares, value * kTinyScale);
    } else {
      squares = plus_square(squares, value);
    }
  }

  // Returns the value's code.
  TENSORPROBE_DEVICE int leave_out(Real value, double masked_scale) {
    ++left_out_count;
    if (value != value) {
      ++nan_count;
      return 2;
    }
    if (value * 0 != 0) {
      ++inf_count;
    } else {
      masked_sum += value * masked_scale;
      masked_squares = plus_square(masked_squares, value * masked_scale);
    }
    return value < 0 ? -1 : 1;
  }
};

// All threads of a warp call this together.
template <typename F>
TENSORPROBE_DEVICE void add_band(const Job& job, U64 band, const Seat& seat,
                                 const float* byte_values, Totals<F>& totals) {
  const I64 position = static_cast<I64>(band * kBandElements - job.first);
  const I64 span = static_cast<I64>(job.span);
  typename Totals<F>::Octets octets;
  U32 present = kAllPresent;
  bool is_full = true;
  if (job.is_packed && position >= 0 && position + kBandElements <= span) {
    const U8* const data = job.data + position * F::kSize;
#pragma unroll
    for (U32 h = 0; h < 4; ++h) octets[h].load(data + start_of(seat.places, h) * F::kSize);
#pragma unroll
    for (U32 h = 0; h < 4; ++h) totals.xor_sum ^= octets[h].xor_of_words();
  } else {
    if (position >= span || position + kBandElements <= 0) return;
    present = gather(job, static_cast<U64>(position), seat.places, octets, totals.xor_sum);
    if (__all_sync(kWholeWarp, present == 0)) return;
    is_full = __all_sync(kWholeWarp, present == kAllPresent);
  }
  const U64 tile_hash = hash_of(128 + band / kTileBands);
  if (is_full && totals.try_add_plain(octets, seat, tile_hash, byte_values)) return;
  totals.add_any(job, octets, present, seat, tile_hash, byte_values);
}

}  // namespace tensorprobe::cuda
