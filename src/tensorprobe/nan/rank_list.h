#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>

namespace tensorprobe {

// "1, 2, 5". Of a long list only the first are named: "..., 11 and 1012 more".
inline std::string rank_list(std::span<const int64_t> ranks) {
  constexpr size_t kMostNamed = 12;
  if (ranks.size() <= kMostNamed) return fmt::format("{}", fmt::join(ranks, ", "));
  return fmt::format("{} and {} more", fmt::join(ranks.first(kMostNamed), ", "),
                     ranks.size() - kMostNamed);
}

}  // namespace tensorprobe
