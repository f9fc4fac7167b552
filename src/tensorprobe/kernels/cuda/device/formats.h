#pragma once

// The dtypes. Each has `Bits` as stored, a `Value` that holds it exactly, and `Real`, the
// arithmetic within a tile.

#include "job.h"

namespace tensorprobe::cuda {

TENSORPROBE_DEVICE U64 to_word(double value) { return __double_as_longlong(value); }
TENSORPROBE_DEVICE double from_word(U64 word) { return __longlong_as_double(word); }

TENSORPROBE_DEVICE U64 key_of(U64 value) { return value; }
TENSORPROBE_DEVICE U64 key_of(I64 value) { return static_cast<U64>(value) ^ kTopBit; }
TENSORPROBE_DEVICE U64 key_of(double value) {
  const U64 word = to_word(value);
  return (word & kTopBit) != 0 ? ~word : word | kTopBit;
}

// These two pass over a NaN.
TENSORPROBE_DEVICE float larger(float a, float b) { return fmaxf(a, b); }
TENSORPROBE_DEVICE float smaller(float a, float b) { return fminf(a, b); }
template <typename T>
TENSORPROBE_DEVICE T larger(T so_far, T next) {
  return next > so_far ? next : so_far;
}
template <typename T>
TENSORPROBE_DEVICE T smaller(T so_far, T next) {
  return next < so_far ? next : so_far;
}

TENSORPROBE_DEVICE float plus_square(float sum, float value) { return fmaf(value, value, sum); }
TENSORPROBE_DEVICE double plus_square(double sum, double value) { return fma(value, value, sum); }

template <typename Stored, typename Exact, typename Arithmetic>
struct Format {
  using Bits = Stored;
  using Value = Exact;
  using Real = Arithmetic;
  static constexpr U32 kSize = sizeof(Bits);
  // Values between these are kept.
  static constexpr Real kLow = -0x1p99;
  static constexpr Real kHigh = 0x1p99;
  // If the largest magnitude is between these, squares neither vanish nor overflow in Real.
  static constexpr Real kLeastSound = sizeof(Real) == 4 ? 0x1p-45 : kTiny;
  static constexpr Real kMostSound = sizeof(Real) == 4 ? 0x1p60 : 0x1p99;

  static TENSORPROBE_DEVICE Value highest() { return from_word(0x7FF0000000000000); }
  static TENSORPROBE_DEVICE Value lowest() { return -highest(); }
};

struct Float64 : Format<U64, double, double> {
  static TENSORPROBE_DEVICE Value value(U64 bits, const float*) { return from_word(bits); }
};

struct Float32 : Format<U32, float, float> {
  static TENSORPROBE_DEVICE Value value(U32 bits, const float*) { return __uint_as_float(bits); }
};

struct Float16 : Format<U16, float, float> {
  static constexpr Real kLow = -64512;
  static TENSORPROBE_DEVICE Value value(U16 bits, const float*) { return float16_value(bits); }
};

struct BFloat16 : Format<U16, float, float> {
  static TENSORPROBE_DEVICE Value value(U32 bits, const float*) {
    return __uint_as_float(bits << 16);
  }
};

// Every 8-bit dtype: floats, integers and booleans.
struct Byte : Format<U8, float, float> {
  static TENSORPROBE_DEVICE Value value(U32 bits, const float* values) { return values[bits]; }
};

template <typename Stored, typename Integer>
struct ShortInteger : Format<Stored, double, double> {
  static TENSORPROBE_DEVICE double value(Stored bits, const float*) {
    return static_cast<Integer>(bits);
  }
};
using Int16 = ShortInteger<U16, short>;
using Int32 = ShortInteger<U32, int>;
using UInt16 = ShortInteger<U16, U16>;
using UInt32 = ShortInteger<U32, U32>;

template <typename Integer, U64 kLowestBits>
struct LongInteger : Format<U64, Integer, double> {
  static TENSORPROBE_DEVICE Integer value(U64 bits, const float*) { return bits; }
  static TENSORPROBE_DEVICE Integer highest() { return static_cast<Integer>(~kLowestBits); }
  static TENSORPROBE_DEVICE Integer lowest() { return static_cast<Integer>(kLowestBits); }
};
using Int64 = LongInteger<I64, kTopBit>;
using UInt64 = LongInteger<U64, 0>;

}  // namespace tensorprobe::cuda
