#pragma once

#include "tensorprobe/base/json.h"
#include "tensorprobe/trend/trend.h"

namespace tensorprobe {

// The command that records the first finding's step in full. Empty without a finding.
std::string next_command(const trend::Trend& trend);

std::string terminal_answer(const trend::Trend& trend);
Json summary_of(const trend::Trend& trend);

// "Read 20 series in 3 steps on 1 rank."
std::string describe_coverage(const trend::Trend& trend);

}  // namespace tensorprobe
