#pragma once

// The mp_rank_* folders of one iteration, each with what one rank held.

#include <map>

#include "tensorprobe/checkpoint/checkpoint.h"
#include "tensorprobe/checkpoint/megatron_settings.h"

namespace tensorprobe::checkpoint {

struct MegatronRank {
  std::string folder;
  int64_t tensor_rank = 0;
  int64_t stage = 0;
  int64_t expert_rank = 0;
  // By virtual stage. Each weight has its core_name(), with the rank's own numbers in it.
  std::map<int64_t, Weights> chunks;
};

struct MegatronRanks {
  MegatronSettings settings;  // Every size of a group of ranks is filled in.
  std::vector<MegatronRank> ranks;
};

// What is missing or cannot be read goes to the checkpoint's problems, and what is not the model's
// to its left_out.
MegatronRanks read_megatron_ranks(const Path& iteration, Checkpoint& checkpoint);

}  // namespace tensorprobe::checkpoint
