#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace tensorprobe {

using Matches = std::vector<std::pair<size_t, size_t>>;

// The positions of a common subsequence, in order. It is a longest one unless the two differ in
// more than about a thousand places; past that, time stays linear and the result is only a good
// one.
Matches common_subsequence(std::span<const uint64_t> a, std::span<const uint64_t> b);

}  // namespace tensorprobe
