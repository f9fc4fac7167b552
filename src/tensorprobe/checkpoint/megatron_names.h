#pragma once

// What a name says in Megatron.

#include <optional>
#include <string>
#include <string_view>

namespace tensorprobe::checkpoint {

// The name that Megatron Core gives the tensor without Transformer Engine. Older Megatron calls its
// only stack of layers the encoder; `has_decoder` says that the model has another.
std::string core_name(std::string name, bool has_decoder = false);

// How tensor parallelism spreads a tensor over its ranks. These take a core_name().
enum class Split : uint8_t { kRows, kColumns, kCopies, kUnknown };
Split split_of(std::string_view name);

// Whether it has a row for each token.
bool is_vocabulary(std::string_view name);

// A name cut around the number of a layer or an expert.
struct Numbered {
  std::string before;
  int64_t number;
  std::string after;

  std::string plus(int64_t offset) const {
    return before + std::to_string(number + offset) + after;
  }
};
std::optional<Numbered> layer_in(std::string_view name);
std::optional<Numbered> expert_in(std::string_view name);

}  // namespace tensorprobe::checkpoint
