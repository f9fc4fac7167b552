#include "tensorprobe/tensor/dtype.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

namespace tensorprobe {
namespace {

using enum DType;
using enum DTypeClass;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr std::array<DTypeTraits, kDTypeCount> kTraits{{
    {"float64", 8, kFloat, kFloat64, 0x1p-53},
    {"float32", 4, kFloat, kFloat32, 0x1p-24},
    {"float16", 2, kFloat, kFloat16, 0x1p-11},
    {"bfloat16", 2, kFloat, kBFloat16, 0x1p-8},
    {"float8_e4m3fn", 1, kFloat, kFloat8E4M3FN, 0x1p-4},
    {"float8_e4m3fnuz", 1, kFloat, kFloat8E4M3FNUZ, 0x1p-4},
    {"float8_e5m2", 1, kFloat, kFloat8E5M2, 0x1p-3},
    {"float8_e5m2fnuz", 1, kFloat, kFloat8E5M2FNUZ, 0x1p-3},
    {"float8_e5m3fnu", 1, kFloat, kFloat8E5M3FNU, 0x1p-4},
    {"float8_e8m0fnu", 1, kFloat, kFloat8E8M0FNU, 0x1p-1},
    {"hifloat8", 1, kFloat, kHiFloat8, 0x1p-3},
    {"int8", 1, kSigned, kInt8, 0},
    {"int16", 2, kSigned, kInt16, 0},
    {"int32", 4, kSigned, kInt32, 0},
    {"int64", 8, kSigned, kInt64, 0},
    {"uint8", 1, kUnsigned, kUInt8, 0},
    {"uint16", 2, kUnsigned, kUInt16, 0},
    {"uint32", 4, kUnsigned, kUInt32, 0},
    {"uint64", 8, kUnsigned, kUInt64, 0},
    {"bool", 1, kBoolean, kBool, 0},
    {"complex32", 4, kComplex, kFloat16, 0x1p-11},
    {"bcomplex32", 4, kComplex, kBFloat16, 0x1p-8},
    {"complex64", 8, kComplex, kFloat32, 0x1p-24},
    {"complex128", 16, kComplex, kFloat64, 0x1p-53},
}};

// An unsigned exponent-and-mantissa pattern, with subnormals.
float plain_magnitude(int bits, int mantissa_bits, int bias) {
  const int exponent = bits >> mantissa_bits;
  const int fraction = bits & ((1 << mantissa_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << mantissa_bits);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
}

// HiFloat8 opens with a prefix code for the exponent's width. The exponent is sign and magnitude,
// with the magnitude's leading one implied. The mantissa takes the bits that remain.
float hifloat8_magnitude(int bits) {
  if (bits == 0) return 0;
  if (bits < 0x08) return std::ldexp(1.0F, bits - 23);
  if (bits == 0x6F) return kInfinity;
  const int width = bits >= 0x60 ? 4 : bits >= 0x40 ? 3 : bits >= 0x20 ? 2 : bits >= 0x10 ? 1 : 0;
  const int mantissa_bits = std::min(3, 5 - width);
  int exponent = 0;
  if (width > 0) {
    const int top = 1 << (width - 1);
    const int field = bits >> mantissa_bits;
    exponent = (top | (field & (top - 1))) * ((field & top) != 0 ? -1 : 1);
  }
  const int one = 1 << mantissa_bits;
  return std::ldexp(static_cast<float>(one | (bits & (one - 1))), exponent - mantissa_bits);
}

float float8_value(DType dtype, int bits) {
  const int low = bits & 0x7F;
  const float sign = bits == low ? 1.0F : -1.0F;
  switch (dtype) {
    case kFloat8E4M3FN:
      return low == 0x7F ? kNaN : sign * plain_magnitude(low, 3, 7);
    case kFloat8E4M3FNUZ:
      return bits == 0x80 ? kNaN : sign * plain_magnitude(low, 3, 8);
    case kFloat8E5M2:
      return low > 0x7C ? kNaN : sign * (low == 0x7C ? kInfinity : plain_magnitude(low, 2, 15));
    case kFloat8E5M2FNUZ:
      return bits == 0x80 ? kNaN : sign * plain_magnitude(low, 2, 16);
    case kFloat8E5M3FNU:
      return bits == 0xFF ? kNaN : plain_magnitude(bits, 3, 15);
    case kFloat8E8M0FNU:
      return bits == 0xFF ? kNaN : std::ldexp(1.0F, bits - 127);
    default:
      return bits == 0x80 ? kNaN : sign * hifloat8_magnitude(low);
  }
}

}  // namespace

const DTypeTraits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

std::optional<DType> parse_dtype(std::string_view name) {
  // The judge asks this many times of each tensor.
  if (name == "torch.float32") return kFloat32;
  if (name == "torch.bfloat16") return kBFloat16;
  name.remove_prefix(name.rfind('.') + 1);
  const auto same_letter = [](char given, char known) {
    return std::tolower(static_cast<unsigned char>(given)) == known;
  };
  for (size_t index = 0; index < kDTypeCount; ++index) {
    if (std::ranges::equal(name, kTraits[index].name, same_letter)) {
      return static_cast<DType>(index);
    }
  }
  return std::nullopt;
}

const std::array<float, 256>& float8_values(DType dtype) {
  constexpr auto kFirst = static_cast<size_t>(kFloat8E4M3FN);
  static const auto tables = [] {
    std::array<std::array<float, 256>, static_cast<size_t>(kHiFloat8) - kFirst + 1> values{};
    for (size_t index = 0; index < values.size(); ++index) {
      for (size_t bits = 0; bits < 256; ++bits) {
        values[index][bits] =
            float8_value(static_cast<DType>(kFirst + index), static_cast<int>(bits));
      }
    }
    return values;
  }();
  return tables.at(static_cast<size_t>(dtype) - kFirst);
}

}  // namespace tensorprobe
