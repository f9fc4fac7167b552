#include "tensorprobe/checkpoint/megatron_settings.h"

#include <algorithm>

#include "tensorprobe/base/error.h"

namespace tensorprobe::checkpoint {

MegatronSettings megatron_settings(const PickleNode& root) {
  const PickleNode& args = root["args"];
  const auto size = [&](std::string_view key, int64_t most) {
    const int64_t value = args[key].integer;
    if (value < 0 || value > most) fail("its args give {} as {}", key, value);
    return value;
  };
  // The names of the folders have no more digits than these.
  MegatronSettings settings{.tensor_ranks = size("tensor_model_parallel_size", 100),
                            .stages = size("pipeline_model_parallel_size", 1000),
                            .expert_ranks = size("expert_model_parallel_size", 1000),
                            .expert_tensor_ranks = size("expert_tensor_parallel_size", 100),
                            .experts = size("num_experts", 1'000'000)};
  settings.most_padding = std::max<int64_t>(
      size("make_vocab_size_divisible_by", 1'000'000) * settings.tensor_ranks - 1, 0);
  for (const char* key : {"swiglu", "geglu", "quick_geglu", "gated_linear_unit"}) {
    settings.is_gated |= args[key].integer != 0;
  }
  settings.ties_embeddings = args["untie_embeddings_and_output_weights"].as_integer() == 0;
  return settings;
}

}  // namespace tensorprobe::checkpoint
