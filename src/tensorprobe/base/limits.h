#pragma once

// What an input may cost. docs/limits.md lists these for users.

#include <cstdint>

namespace tensorprobe {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

inline constexpr uint64_t kMostJsonBytes = 4 * kGiB - 1;  // simdjson's own limit.
inline constexpr uint64_t kMostTypedBytes = 256 * kMiB;   // Of a config or a mapping.
inline constexpr uint64_t kMostTableBytes = 4 * kGiB;
inline constexpr uint64_t kMostHeaderBytes = 100 * kMiB;  // Of a tensor file.
inline constexpr uint64_t kMostPickleBytes = 16 * kMiB;
inline constexpr int kMostNesting = 512;
inline constexpr uint64_t kMostAxes = 64;
inline constexpr uint64_t kMostArchiveEntries = 200'000;

// Whether so few stored bytes may stand for so many, by compression or by repeating elements.
constexpr bool may_expand(uint64_t stored, uint64_t expanded) {
  return expanded <= 256 * kMiB || expanded / 100 <= stored;
}

}  // namespace tensorprobe
