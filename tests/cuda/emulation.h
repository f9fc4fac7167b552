#pragma once

// CUDA's built-in functions on the host, so that the kernel's own source runs here.
//
// Each thread of a block is a fiber. A warp runs by itself as far as the next barrier, and blocks
// run one after another, all in an order that a seed decides. So a missing barrier, or a sum that
// depends on the schedule, gives another result.

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

#include "tensorprobe/kernels/cuda/device/job.h"

namespace emulation {

// Notes something that a real GPU or driver would refuse, or that would break the program.
void violation(const std::string& what);

// Runs blocks from `first_block` on.
void run_grid(unsigned first_block, unsigned blocks, unsigned threads, unsigned seed,
              const std::function<void()>& kernel);

// Gives every lane's value, once all have come here.
const uint64_t* exchange(unsigned mask, uint64_t value);
void barrier();

}  // namespace emulation

#define TENSORPROBE_DEVICE inline
#define __shared__ static

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  std::memcpy(&value, emulation::exchange(mask, word) + lane % 32, sizeof value);
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flipped) {
  if (flipped >= 32) emulation::violation("a shuffle beyond the warp");
  return __shfl_sync(mask, value, threadIdx.x ^ flipped);
}

inline int __all_sync(unsigned mask, bool value) {
  const uint64_t* votes = emulation::exchange(mask, value);
  for (unsigned lane = 0; lane < 32; ++lane) value = value && votes[lane] != 0;
  return value;
}

inline void __syncthreads() { emulation::barrier(); }
inline void __threadfence() {}

inline unsigned atomicInc(unsigned* counter, unsigned most) {
  const unsigned old = *counter;
  *counter = old >= most ? 0 : old + 1;
  return old;
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<unsigned __int128>(a) * b >> 64);
}
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// In place of device/assembly.h.
namespace tensorprobe::cuda {

inline void load_aligned(const U8* address, U32* words, size_t size) {
  if (reinterpret_cast<uintptr_t>(address) % size != 0) emulation::violation("a misaligned load");
  std::memcpy(words, address, size);
}
inline void load_two_words(const U8* address, U32* words) { load_aligned(address, words, 8); }
inline void load_four_words(const U8* address, U32* words) { load_aligned(address, words, 16); }

inline float float16_value(U16 bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

}  // namespace tensorprobe::cuda
