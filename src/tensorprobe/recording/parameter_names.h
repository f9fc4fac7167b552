#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace tensorprobe {

// PyTorch's name for a parameter or a buffer of one of MindSpore's layers: "norm.weight" of
// "norm.gamma". Any other name stays.
inline std::string pytorch_parameter_name(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"gamma", "weight"},
      {"beta", "bias"},
      {"embedding_table", "weight"},
      {"w", "weight"},  // PReLU's.
      {"moving_mean", "running_mean"},
      {"moving_variance", "running_var"}};
  const size_t leaf = name.rfind('.') + 1;
  for (const auto& [own, theirs] : kNames) {
    if (name.substr(leaf) == own) return std::string(name.substr(0, leaf)).append(theirs);
  }
  return std::string(name);
}

}  // namespace tensorprobe
