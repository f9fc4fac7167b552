#pragma once

#include <optional>

#include "tensorprobe/compare/history.h"

namespace tensorprobe {

// An optimizer's change to a parameter is far smaller than the parameter, so it is judged by
// itself.
struct UpdateCheck {
  double target_size;
  double golden_size;
  double error = 0;  // Of the change, relative to the larger size.
  double allowed = 0;
  double gradient_error = 0;
  double state_error = 0;
};

// For an update record that has a counterpart. Nothing if either lacks the change's sketch.
std::optional<UpdateCheck> check_update(const StepPair& pair, size_t node, const History& history);

}  // namespace tensorprobe
