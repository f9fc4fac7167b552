#pragma once

#include <optional>

#include "tensorprobe/tensor/pickle.h"

namespace tensorprobe::checkpoint {

// What matters here of the `args` that Megatron saves. A size is 0 where they do not give it.
struct MegatronSettings {
  int64_t tensor_ranks = 0;
  int64_t stages = 0;
  int64_t expert_ranks = 0;
  int64_t expert_tensor_ranks = 0;
  int64_t experts = 0;
  int64_t most_padding = 0;  // Of the vocabulary.
  bool is_gated = false;
  bool ties_embeddings = false;
};

// `root` is the dict that has "args". Throws on a size that cannot be.
MegatronSettings megatron_settings(const PickleNode& root);

}  // namespace tensorprobe::checkpoint
