#pragma once

// The words for how two records' tensors and arguments differ.

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// How a tensor differs from its counterpart, to follow "<it> ".
std::string difference_text(const StepPair& pair, Port port);

// Whether that is in a NaN or Inf. A mask of -inf that only the golden run has is not.
bool is_nan_or_inf(const StepPair& pair, Port port);

// "eps is 1e-05 in the target and 1e-06 in the golden run", for the first few that differ.
std::string differing_arguments(const StepPair& pair, const Node& target, const Node& golden);

// The same for a collective's group, peer and reduction.
std::string differing_parties(const Record& target, const Record& golden);

// "0.31%", "47%", "3.2e-07".
std::string error_text(double error);

// "float32", "gelu".
std::string_view short_dtype(std::string_view dtype);
std::string_view short_name(const Node& node);

}  // namespace tensorprobe
