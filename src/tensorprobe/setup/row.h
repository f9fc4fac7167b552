#pragma once

#include <cmath>

#include "tensorprobe/setup/effects.h"
#include "tensorprobe/setup/snapshot.h"

namespace tensorprobe::setup {

enum class Outcome : uint8_t { kSame, kDiffers, kUnchecked };

// One thing, as the two set-ups have it. A side that lacks it has no entry.
struct Row {
  Item item;
  std::optional<Entry> target;
  std::optional<Entry> golden;
  Outcome outcome = Outcome::kSame;
  Effect effect = Effect::kNone;
  std::string why;              // The difference matters, or could not be checked.
  std::string_view matched_by;  // "name", "alias", "similarity" or "checksum".
  int64_t step = 0;
  std::vector<int64_t> ranks;

  std::array<double, 4> gaps{NAN, NAN, NAN, NAN};  // Relative, of max, min, mean and norm.
  std::array<int64_t, 2> calls{};                  // The target's and the golden run's.

  const Entry& either() const { return target ? *target : *golden; }
  bool matters() const { return outcome != Outcome::kSame && effect != Effect::kNone; }
};
using Rows = std::vector<Row>;

}  // namespace tensorprobe::setup
