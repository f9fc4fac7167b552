#pragma once

// All that the live checks take from the noise layer's knowledge of operators.

#include <cstdint>
#include <vector>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

enum class Nature : uint8_t {
  kComputes,
  kAdds,
  kPlaces,     // Copies, casts, rearranges or fills.
  kAllocates,  // Its result is uninitialised.
  kDraws,      // Random numbers.
  kExchanges,  // With other ranks.
  kOpaque,     // A module, or a function that is not the framework's, of which nothing is known.
};

Nature nature_of(const Record& record);

// A floating-point tensor of the golden run, and how far the running one is from it.
struct Gap {
  const TensorInfo* tensor;
  double size;  // The larger of the two norms.
  double error;
};

// What has been measured of a call.
struct Gaps {
  std::vector<Gap> inputs;
  std::vector<Gap> outputs;
  double least_noise = 0;  // From rounding, and from inputs that are out of sight.
};

// The relative error that a correct call may leave in `result`. For a gradient, `forward` is the
// call that it differentiates and `input` the one that it belongs to; either is null where unknown.
double allowed_error(const Record& record, const Gaps& call, const Gap& result, const Gaps* forward,
                     const Gap* input);

}  // namespace tensorprobe
