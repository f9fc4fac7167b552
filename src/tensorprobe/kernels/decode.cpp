#include "tensorprobe/kernels/decode.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensorprobe/kernels/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorprobe::HWY_NAMESPACE {

// These loops are left to the compiler, which vectorises them once for each instruction set.
template <typename Stored, typename T, typename Convert>
HWY_INLINE void convert(const std::byte* packed, size_t count, T* HWY_RESTRICT out, Convert value) {
  const auto* HWY_RESTRICT in = reinterpret_cast<const Stored*>(packed);
  for (size_t at = 0; at < count; ++at) out[at] = static_cast<T>(value(in[at]));
}

template <typename Stored, typename T>
HWY_INLINE void cast(const std::byte* packed, size_t count, T* out) {
  convert<Stored>(packed, count, out, [](Stored value) { return value; });
}

// Highway's own conversion loses NaN and infinity on targets without an instruction for it.
HWY_INLINE float float16_value(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t is_special = magnitude >= 0x7C00U ? ~0U : 0U;
  const uint32_t is_subnormal = magnitude < 0x0400U ? ~0U : 0U;
  const uint32_t normal = ((magnitude << 13) + (112U << 23)) | (is_special & 0x7F800000U);
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  const uint32_t chosen =
      (std::bit_cast<uint32_t>(subnormal) & is_subnormal) | (normal & ~is_subnormal);
  return std::bit_cast<float>(chosen | (uint32_t{bits} & 0x8000U) << 16);
}

template <typename T>
HWY_INLINE void decode_as(DType dtype, const std::byte* packed, size_t count, T* out) {
  switch (dtype) {
    case DType::kFloat64:
      return cast<double>(packed, count, out);
    case DType::kFloat32:
      return cast<float>(packed, count, out);
    case DType::kFloat16:
      return convert<uint16_t>(packed, count, out,
                               [](uint16_t bits) HWY_ATTR { return float16_value(bits); });
    case DType::kBFloat16:
      return convert<uint16_t>(packed, count, out,
                               [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::kInt8:
      return cast<int8_t>(packed, count, out);
    case DType::kInt16:
      return cast<int16_t>(packed, count, out);
    case DType::kInt32:
      return cast<int32_t>(packed, count, out);
    case DType::kInt64:
      return cast<int64_t>(packed, count, out);
    case DType::kUInt8:
      return cast<uint8_t>(packed, count, out);
    case DType::kUInt16:
      return cast<uint16_t>(packed, count, out);
    case DType::kUInt32:
      return cast<uint32_t>(packed, count, out);
    case DType::kUInt64:
      return cast<uint64_t>(packed, count, out);
    case DType::kBool:
      return convert<uint8_t>(packed, count, out, [](uint8_t byte) { return byte != 0 ? 1 : 0; });
    default: {
      const float* values = float8_values(dtype).data();
      return convert<uint8_t>(packed, count, out, [values](uint8_t bits) { return values[bits]; });
    }
  }
}

void decode_floats(DType dtype, const std::byte* packed, size_t count, float* out) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if (dtype == DType::kFloat16) {
    namespace hn = hwy::HWY_NAMESPACE;
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> half;
    for (const size_t width = hn::Lanes(d); count >= width; count -= width, out += width) {
      const auto bits = hn::LoadU(half, reinterpret_cast<const hwy::float16_t*>(packed));
      hn::StoreU(hn::PromoteTo(d, bits), d, out);
      packed += width * sizeof(hwy::float16_t);
    }
  }
#endif
  decode_as(dtype, packed, count, out);
}

void decode_doubles(DType dtype, const std::byte* packed, size_t count, double* out) {
  decode_as(dtype, packed, count, out);
}

}  // namespace tensorprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorprobe {

HWY_EXPORT(decode_floats);
HWY_EXPORT(decode_doubles);

void decode(DType dtype, const std::byte* packed, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(decode_floats)(dtype, packed, count, out);
}

void decode(DType dtype, const std::byte* packed, size_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(decode_doubles)(dtype, packed, count, out);
}

}  // namespace tensorprobe
#endif
