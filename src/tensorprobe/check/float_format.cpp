#include "tensorprobe/check/float_format.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace tensorprobe {

double FloatFormat::spacing(double value) const {
  constexpr uint64_t kExponentBits = uint64_t{0x7FF} << 52;
  const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponentBits);
  return std::max(power, smallest) * (2 * unit);
}

double FloatFormat::rounded(double value) const {
  if (!std::isfinite(value)) return value;
  const double step = spacing(value);
  const double nearest = std::nearbyint(value / step) * step;
  return std::abs(nearest) > largest ? std::copysign(INFINITY, value) : nearest;
}

FloatFormat format_of(DType dtype) {
  if (traits(dtype).is_exact()) return format_of(DType::kFloat64);
  dtype = traits(dtype).component;
  const double unit = traits(dtype).rounding_unit;
  switch (dtype) {
    case DType::kFloat64:
      return {unit, DBL_MIN, DBL_MAX};
    case DType::kFloat32:
    case DType::kBFloat16:
      return {unit, FLT_MIN, 0x1p128 * (1 - unit)};
    case DType::kFloat16:
      return {unit, 0x1p-14, 65504};
    default:
      break;
  }
  FloatFormat format{unit, INFINITY, 0};
  for (const double value : float8_values(dtype)) {
    if (!(value > 0) || std::isinf(value)) continue;
    format.smallest = std::min(format.smallest, value / (2 * unit));
    format.largest = std::max(format.largest, value);
  }
  return format;
}

}  // namespace tensorprobe
