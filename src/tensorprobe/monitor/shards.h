#pragma once

#include "tensorprobe/monitor/letters.h"

namespace tensorprobe::monitor {

// Gives each rank that holds a shard the figures of the whole tensor, unless a rank that holds
// another has sent no letter. Both maps are by rank.
void merge_shards(const std::map<int64_t, Letter>& letters, std::map<int64_t, Reply>& replies);

}  // namespace tensorprobe::monitor
