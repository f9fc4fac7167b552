#pragma once

#include <optional>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// An optimizer's change to a parameter is far smaller than the parameter, so it is judged by
// itself.
struct UpdateCheck {
  double error;  // Of the change, relative to the larger of the two changes.
  double allowed;
  double target_size;
  double golden_size;
};

// For an update record that has a counterpart. Nothing if either lacks the change's sketch.
std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node);

}  // namespace tensorprobe
