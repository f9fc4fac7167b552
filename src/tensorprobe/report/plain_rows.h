#pragma once

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// The table's rows for a program to work with. A column of figures holds only numbers and null,
// with percentages as the number before the sign. There are no stacks.
void for_each_plain_row(const StepPair& pair, const std::function<void(const Json&)>& visit);

}  // namespace tensorprobe
