#pragma once

// What the host tells the kernel, and what the kernel answers. Like all of this folder it is C++17
// that includes nothing from outside, since NVRTC has no standard library.

namespace tensorprobe::cuda {

using U8 = unsigned char;
using U16 = unsigned short;
using U32 = unsigned;
using U64 = unsigned long long;
using I64 = long long;

// A warp takes a band of a tile: 32 rows, among which each rank occurs once (docs/sketch.md).
constexpr U32 kWarpSize = 32;
constexpr U32 kBandElements = 1024;
constexpr U32 kTileBands = 4;
constexpr U32 kTileElements = kTileBands * kBandElements;
constexpr U32 kTileThreads = kTileBands * kWarpSize;
constexpr U32 kBlockThreads = 512;
constexpr U32 kMostAxes = 16;

// An axis other than the innermost.
struct Axis {
  U64 step;   // Between its neighbours' indices in the whole tensor.
  U64 magic;  // n / step is (n + the high half of n * magic) >> shift.
  U64 extent;
  U64 stride;  // In bytes, modulo 2^64.
  U32 shift;
};

struct Job {
  const U8* data;
  U64 first;  // The index in the whole tensor of the first element.
  U64 span;   // From there to one past the last element's.
  U64 row_extent;
  U64 row_stride;
  U32 axis_count;
  U32 has_aligned_rows;  // Each row starts at an index that is a multiple of 8.
  U32 is_packed;         // That, and there is one row, without gaps, at an aligned address.
  double masked_scale;
  const float* byte_values;  // For 8-bit dtypes, the value of each bit pattern.
  U64* result;
  U64* partial_results;          // One for each block.
  U32* finished_blocks;          // 0 between launches.
  U8 row_of_rank[kTileThreads];  // By band, then by rank.
  Axis axes[kMostAxes];          // The outermost first.
};

// A result is this many 64-bit words. All are doubles but the last three fields.
constexpr U32 kSketchAt = 0;
constexpr U32 kPositionsAt = 32;
constexpr U32 kFieldsAt = 64;
constexpr U32 kFieldCount = 16;
constexpr U32 kResultWords = kFieldsAt + kFieldCount;

enum Field : U32 {
  kKeptSum,
  kKeptSquares,
  kTinySquares,  // Of kept values under kTiny, each times kTinyScale.
  kMaskedSum,    // This and the next are of the masked values times masked_scale.
  kMaskedSquares,
  kNaNCount,
  kInfCount,
  kLeftOutCount,
  kMaxKey,  // A key is an unsigned number that rises with the value.
  kMinKeyInverted,
  kXorSum,
};

constexpr double kTiny = 0x1p-400;
constexpr double kTinyScale = 0x1p600;
constexpr U64 kTopBit = U64{1} << 63;

}  // namespace tensorprobe::cuda
