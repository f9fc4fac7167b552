#pragma once

#include <string>

#include "tensorprobe/nan/nan_search.h"

namespace tensorprobe {

// The short answer of a search for NaN. Control characters in text from a recording are made
// harmless.
std::string terminal_answer(const NanSearch& search);

// How much was looked at, as a sentence.
std::string describe_coverage(const NanCoverage& coverage);

}  // namespace tensorprobe
