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

  std::optional<uint32_t> crc;  // CRC-32 of the elements' bytes in logical order.
};

// Reads each element once. No bit of the result depends on the strides or the number of threads.
Summary summarize(const View& view, const SummaryOptions& options = {});

}  // namespace tensorprobe
