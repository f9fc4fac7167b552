#pragma once

// What a check of operators has found, for the terminal and for summary.json.

#include "tensorprobe/check/check_tally.h"

namespace tensorprobe {

// `devices` are those that replayed calls, or empty.
std::string terminal_answer(const CheckTally& tally, const std::string& devices);
Json summary_of(const CheckTally& tally, const std::string& next_command);

// A line on one failed call.
std::string describe_failure(const CheckedCall& call);

}  // namespace tensorprobe
