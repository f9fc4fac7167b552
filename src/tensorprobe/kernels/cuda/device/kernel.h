#pragma once

// The kernel: threads' totals are merged by warp, by block, and by the block that finishes last.
// Every sum takes its terms in an order that the indices and the size of the grid alone decide.

#include "band.h"

namespace tensorprobe::cuda {

// For each word of a result, 0 stands for no elements.
TENSORPROBE_DEVICE U64 merged(U32 word, U64 a, U64 b) {
  const U64 sum = to_word(from_word(a) + from_word(b));
  const U64 other = word == kFieldsAt + kXorSum ? a ^ b : larger(a, b);
  return word < kFieldsAt + kMaxKey ? sum : other;
}

// Returns field `lane % kFieldCount` of the whole warp. At each level a thread hands half of its
// fields to a partner, which takes a fifth of the shuffles that one reduction for each would.
template <typename F>
TENSORPROBE_DEVICE U64 merge_fields(const Totals<F>& totals, U32 lane) {
  U64 fields[kFieldCount] = {};
  fields[kKeptSum] = to_word(totals.sum);
  fields[kKeptSquares] = to_word(totals.squares);
  fields[kTinySquares] = to_word(totals.tiny_squares);
  fields[kMaskedSum] = to_word(totals.masked_sum);
  fields[kMaskedSquares] = to_word(totals.masked_squares);
  fields[kNaNCount] = to_word(totals.nan_count);
  fields[kInfCount] = to_word(totals.inf_count);
  fields[kLeftOutCount] = to_word(totals.left_out_count);
  fields[kMaxKey] = key_of(totals.max);
  fields[kMinKeyInverted] = ~key_of(totals.min);
  fields[kXorSum] = totals.xor_sum;
#pragma unroll
  for (U32 level = 0; level < 4; ++level) {
    const U32 half = kFieldCount / 2 >> level;
    const bool keeps_upper = (lane & half) != 0;
#pragma unroll
    for (U32 at = 0; at < kFieldCount / 2; ++at) {
      if (at >= half) continue;
      const U64 lower = fields[at];
      const U64 upper = fields[at + half];
      const U64 given = __shfl_xor_sync(kWholeWarp, keeps_upper ? lower : upper, half);
      const U32 field = lane % kFieldCount / half * half + at;
      fields[at] = merged(kFieldsAt + field, keeps_upper ? upper : lower, given);
    }
  }
  return merged(kFieldsAt + lane % kFieldCount, fields[0],
                __shfl_xor_sync(kWholeWarp, fields[0], kFieldCount));
}

using Results = U64[kBlockThreads / kWarpSize][kResultWords];

// Volatile, since another block or the host reads it while this launch goes on.
TENSORPROBE_DEVICE void store_merged(const Results& results, U32 count, volatile U64* out) {
  __syncthreads();
  const U32 word = threadIdx.x;
  if (word >= kResultWords) return;
  U64 total = 0;
  for (U32 at = 0; at < count; ++at) total = merged(word, total, results[at][word]);
  out[word] = total;
}

// Blocks are of kBlockThreads wherever there are several.
TENSORPROBE_DEVICE void merge_blocks(const Job& job, Results& results) {
  constexpr U32 kSlices = kBlockThreads / kResultWords;
  constexpr U32 kBatch = 16;  // Loads that are under way at once.
  const volatile U64* const partial = job.partial_results;
  const U32 slice = threadIdx.x / kResultWords;
  const U32 word = threadIdx.x % kResultWords;
  if (slice < kSlices) {
    U64 total = 0;
#pragma unroll 1
    for (U32 first = slice; first < gridDim.x; first += kSlices * kBatch) {
      U64 batch[kBatch];
#pragma unroll
      for (U32 at = 0; at < kBatch; ++at) {
        const U32 block = first + at * kSlices;
        batch[at] = block < gridDim.x ? partial[block * kResultWords + word] : 0;
      }
#pragma unroll
      for (U32 at = 0; at < kBatch; ++at) total = merged(word, total, batch[at]);
    }
    results[slice][word] = total;
  }
  store_merged(results, kSlices, job.result);
}

// A block is a whole number of kTileThreads, so a warp has the same band in each of its tiles.
template <typename F>
TENSORPROBE_DEVICE void summarize_on_device(const Job& job) {
  __shared__ Results results;
  __shared__ float byte_values[F::kSize == 1 ? 256 : 1];
  __shared__ bool is_last;
  if constexpr (F::kSize == 1) {
    for (U32 at = threadIdx.x; at < 256; at += blockDim.x) byte_values[at] = job.byte_values[at];
    __syncthreads();
  }

  Seat seat = seat_of(job, threadIdx.x);
  const U32 warps = blockDim.x / kWarpSize;
  const U32 warp = threadIdx.x / kWarpSize;
  Totals<F> totals;
#pragma unroll 1
  for (U64 band = job.first / kTileElements * kTileBands + blockIdx.x * warps + warp;
       band * kBandElements < job.first + job.span; band += gridDim.x * warps) {
    // Or all that follows from the seat is worked out before the loop, in more registers than
    // exist.
    asm volatile("" : "+r"(seat.places), "+r"(seat.negated));
    add_band(job, band, seat, byte_values, totals);
  }

  const U32 lane = threadIdx.x % kWarpSize;
  const U64 field = merge_fields(totals, lane);
  U64* const of_warp = results[warp];
  of_warp[kSketchAt + seat.middle] = to_word(totals.sketch);
  of_warp[kPositionsAt + seat.middle] = to_word(totals.positions);
  if (lane < kFieldCount) of_warp[kFieldsAt + lane] = field;
  store_merged(results, warps,
               gridDim.x == 1 ? job.result : job.partial_results + blockIdx.x * kResultWords);
  if (gridDim.x == 1) return;

  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    // The count wraps around to 0, ready for the next launch.
    is_last = atomicInc(job.finished_blocks, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (is_last) merge_blocks(job, results);
}

}  // namespace tensorprobe::cuda
