#pragma once

// Whether one weight is just the other, rounded. No tolerance is involved: the rounding is done
// again, and must give every element.

#include "tensorprobe/checkpoint/weight.h"

namespace tensorprobe::checkpoint {

struct Rounding {
  // What each side was rounded to. With both, they come from a finer tensor that neither file has.
  std::optional<DType> target;
  std::optional<DType> golden;
  bool truncates = false;
  std::optional<DType> first = std::nullopt;  // What it was rounded to before that.

  bool operator==(const Rounding&) const = default;

  // "the target is the golden one rounded to bfloat16".
  std::string text() const;
};

struct RoundingFit {
  Rounding rounding;
  // Where a side is stored in a wider dtype than it was rounded to, a change can fit by chance: 1
  // is 1.001 in bfloat16. Then the errors must also be spread as rounding spreads them.
  bool is_certain = false;
};

// The weights have one shape, and not the same values. Stops at the first tile that nothing fits.
std::vector<RoundingFit> roundings_between(const Weight& target, const Weight& golden);

}  // namespace tensorprobe::checkpoint
