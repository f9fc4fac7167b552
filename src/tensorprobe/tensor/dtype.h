#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorprobe {

enum class DType : uint8_t {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kFloat8E5M3FNU,
  kFloat8E8M0FNU,
  kHiFloat8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,
  kComplex32,
  kBComplex32,
  kComplex64,
  kComplex128,
};
inline constexpr size_t kDTypeCount = static_cast<size_t>(DType::kComplex128) + 1;

enum class DTypeClass : uint8_t { kFloat, kSigned, kUnsigned, kBoolean, kComplex };

struct DTypeTraits {
  std::string_view name;  // As PyTorch spells it, without "torch.".
  size_t size;
  DTypeClass category;
  DType component;       // The dtype itself, or that of a complex number's two parts.
  double rounding_unit;  // The largest relative error of rounding to it; 0 for exact dtypes.

  bool is_exact() const { return rounding_unit == 0; }
};

const DTypeTraits& traits(DType dtype);

// Accepts "float32", "torch.float32" and "Float32".
std::optional<DType> parse_dtype(std::string_view name);

// The value of each bit pattern of an 8-bit float dtype.
const std::array<float, 256>& float8_values(DType dtype);

}  // namespace tensorprobe
