#pragma once

// Makes up the values of a tensor of which only statistics were recorded.

#include <span>

#include "tensorprobe/base/json.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// What an operator demands of an argument, beyond its statistics.
enum class Demand : uint8_t {
  kNone,
  kClasses,      // No negative value but the least, which stands for "ignore".
  kDistinct,     // Within each row, as far as the range allows.
  kAscending,    // Within each row.
  kHidesFuture,  // A mask that is true above the diagonal, unless its mean says otherwise.
};

// All that rebuild() needs to know of a tensor.
Json recipe_for(const TensorInfo& tensor, Demand demand, uint64_t seed);

// Fills `values`, in row-major order, so that they have the recorded range, mean and norm, and as
// many NaN, infinite and mask-sized values. The same recipe gives the same values on any machine.
void rebuild(const Json& recipe, const Shape& shape, std::span<double> values);

}  // namespace tensorprobe
