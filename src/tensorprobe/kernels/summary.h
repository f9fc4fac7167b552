#pragma once

#include <optional>

#include "tensorprobe/base/number.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

struct SummaryOptions {
  bool checksum = false;
  int threads = 1;
  std::optional<Placement> placement;  // Sketch by the index in the whole tensor.
  bool xor_sum = false;
};

struct Summary {
  int64_t count = 0;

  // One NaN makes all four NaN, and so does an empty tensor. Max and min of integers are exact.
  // For complex numbers all four are those of the magnitudes.
  Number max;
  Number min;
  double mean = 0;
  double norm = 0;

  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t masked_count = 0;  // Finite, but beyond mask_limits().

  // NaN, infinite and masked values are left out of these two.
  Sketch sketch{};
  double kept_norm = 0;
  Sketch positions{};  // The sketch of the codes of the values that were left out.

  std::optional<uint32_t> crc;      // CRC-32 of the elements' bytes in logical order.
  std::optional<uint64_t> xor_sum;  // Of the same bytes as 64-bit words, padded with zeros.
};

// Reads each element once. No bit of the result depends on the strides or the number of threads.
Summary summarize(const View& view, const SummaryOptions& options = {});

// What an accelerator works out for each piece of a real tensor, in this order, then the piece's
// sketch, then that of its codes. docs/sketch.md has the method.
enum class PieceField : uint8_t {
  kMax,
  kMin,
  kNaNCount,
  kInfCount,
  kLeftOutCount,
  kKeptSum,
  kScale,        // The largest magnitude that is kept, or any positive number if that is 0.
  kKeptSquares,  // Of the kept values over the scale.
  kMaskedSum,    // This and the next are of the masked values times masked_scale().
  kMaskedSquares,
  kCount
};
inline constexpr size_t kPieceSize = static_cast<size_t>(PieceField::kCount) + 2 * kBuckets;

// The summary of a tensor of `count` elements, from kPieceSize numbers for each of its pieces.
Summary summary_of_pieces(std::span<const Number> pieces, DType dtype, int64_t count);

}  // namespace tensorprobe
