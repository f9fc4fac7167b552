#pragma once

#include <cstdint>

namespace tensorprobe {

// Folds a word into a hash for in-memory tables. Nothing stored may depend on it.
constexpr uint64_t mixed(uint64_t hash, uint64_t word) {
  const __uint128_t product = static_cast<__uint128_t>(hash ^ word) * 0x9E3779B97F4A7C15;
  return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) +
         0x632BE59BD9B4E019;
}

}  // namespace tensorprobe
