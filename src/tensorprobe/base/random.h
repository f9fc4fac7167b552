#pragma once

// Random numbers that are the same on every machine, which the standard library's are not.

#include <cstdint>
#include <string_view>

namespace tensorprobe {

// Output number `key` of SplitMix64 with that seed. The sketch's format depends on it.
constexpr uint64_t random_bits(uint64_t seed, uint64_t key) {
  uint64_t bits = seed + (key + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Uniform from -1 to 1.
constexpr double random_signed(uint64_t seed, uint64_t key) {
  return static_cast<double>(static_cast<int64_t>(random_bits(seed, key))) * 0x1p-63;
}

constexpr uint64_t seed_from(std::string_view text, uint64_t seed) {
  for (const char letter : text) seed = random_bits(seed, static_cast<uint8_t>(letter));
  return seed;
}

}  // namespace tensorprobe
