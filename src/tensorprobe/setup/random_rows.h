#pragma once

#include "tensorprobe/setup/row.h"

namespace tensorprobe::setup {

// A row for each function. Its calls agree if there are as many with each seed or probability:
// moving a call to another line changes no number, and a change of order shows in the generators.
Rows compare_random_calls(const std::vector<RandomCalls>& target,
                          const std::vector<RandomCalls>& golden);

// What msprobe would have recorded of them.
std::vector<RandomCalls> as_msprobe_tracks(std::vector<RandomCalls> calls);

}  // namespace tensorprobe::setup
