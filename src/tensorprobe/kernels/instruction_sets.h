#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe {

// The instruction sets that the kernels were built for and this processor has, best first.
std::vector<std::string> instruction_sets();

// For tests and benchmarks: makes the kernels use one of those, or the best again if given "".
void use_instruction_set(std::string_view name);

}  // namespace tensorprobe
