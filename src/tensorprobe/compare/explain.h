#pragma once

// Puts into words what the judge has found.

#include <optional>

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/step_pair.h"
#include "tensorprobe/compare/update_check.h"

namespace tensorprobe {

// A result is too far off for the inputs that it was made from.
Finding explain_result(const StepPair& pair, Port result);

// A tensor is too far off when it turns up, and no pair of calls made it.
Finding explain_arrival(const StepPair& pair, Port tensor, double error_in);

Finding explain_update(const StepPair& pair, size_t node, const UpdateCheck& check);

// A parameter of both models that gets a gradient in just one run, if there is one.
std::optional<Finding> find_missing_gradient(const StepPair& pair);

// "0.31%", "47%", "3.2e-07".
std::string error_text(double error);

}  // namespace tensorprobe
