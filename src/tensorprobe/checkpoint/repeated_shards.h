#pragma once

#include "tensorprobe/checkpoint/checkpoint.h"

namespace tensorprobe::checkpoint {

// Ranks that save without agreeing on who writes what each write their copy. This leaves the weight
// one piece for each box, and makes replicas of the others.
void move_repeated_shards(Weight& weight, std::vector<Replica>& replicas);

}  // namespace tensorprobe::checkpoint
