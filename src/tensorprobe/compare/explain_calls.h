#pragma once

// The findings in which the runs make other calls, or compute in another dtype.

#include "tensorprobe/compare/explain.h"

namespace tensorprobe {

// If one run makes this result in a dtype that the other never has.
std::optional<Finding> explain_stray_result(const StepPair& pair, const Precision& precision,
                                            Port result);

// If the calls that lead to this tensor differ.
std::optional<Finding> explain_different_calls(const StepPair& pair, const Precision& precision,
                                               Port port, Origins origins);

}  // namespace tensorprobe
