#pragma once

// What check-config says in the terminal and in summary.json.

#include "tensorprobe/setup/setup_comparison.h"

namespace tensorprobe {

std::string terminal_answer(const setup::SetupComparison& comparison);
Json summary_of(const setup::SetupComparison& comparison);

}  // namespace tensorprobe
