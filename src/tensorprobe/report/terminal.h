#pragma once

#include <string>

#include "tensorprobe/compare/comparison.h"

namespace tensorprobe {

// The short answer. Control characters in text from a recording are made harmless.
std::string terminal_answer(const Comparison& comparison);

// What could not be read or judged, for standard error. Empty if there is nothing.
std::string terminal_problems(const Comparison& comparison);

// Empty if there is nothing to do.
std::string terminal_next_step(const Comparison& comparison);

// How much was looked at, as a sentence.
std::string describe_coverage(const Coverage& coverage);

}  // namespace tensorprobe
