#include "tensorprobe/kernels/counts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/tensor/element_reader.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensorprobe/kernels/counts.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorprobe::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, bool kOfMagnitudes>
HWY_INLINE size_t count_of(const T* values, size_t count, T bound) {
  const hn::ScalableTag<T> d;
  const auto limit = hn::Set(d, bound);
  size_t found = 0;
  size_t at = 0;
#pragma GCC unroll 4
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, values + at);
    found += hn::CountTrue(d, hn::Le(kOfMagnitudes ? hn::Abs(value) : value, limit));
  }
  for (; at < count; ++at) found += (kOfMagnitudes ? std::abs(values[at]) : values[at]) <= bound;
  return found;
}

size_t count_floats(const float* values, size_t count, float bound, bool of_magnitudes) {
  return of_magnitudes ? count_of<float, true>(values, count, bound)
                       : count_of<float, false>(values, count, bound);
}

size_t count_doubles(const double* values, size_t count, double bound, bool of_magnitudes) {
  return of_magnitudes ? count_of<double, true>(values, count, bound)
                       : count_of<double, false>(values, count, bound);
}

}  // namespace tensorprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorprobe {

HWY_EXPORT(count_floats);
HWY_EXPORT(count_doubles);

namespace {

size_t count_run(const float* values, size_t count, double bound, bool of_magnitudes) {
  return HWY_DYNAMIC_DISPATCH(count_floats)(values, count, float_at_most(bound), of_magnitudes);
}

size_t count_run(const double* values, size_t count, double bound, bool of_magnitudes) {
  return HWY_DYNAMIC_DISPATCH(count_doubles)(values, count, bound, of_magnitudes);
}

// A run stays in the first cache while each bound is held against it.
template <typename T>
std::vector<int64_t> count_as(const View& view, DType own, std::span<const double> bounds,
                              Counted counted) {
  std::vector<int64_t> counts(bounds.size());
  std::array<T, kTileSize> decoded;
  const size_t item_size = traits(view.dtype).size;
  for_each_chunk(view, [&](std::string_view bytes) {
    for (size_t first = 0; first < bytes.size(); first += decoded.size() * item_size) {
      const size_t length = std::min(decoded.size(), (bytes.size() - first) / item_size);
      const auto* packed = reinterpret_cast<const std::byte*>(bytes.data()) + first;
      if (view.dtype != own) decode(view.dtype, packed, length, decoded.data());
      const T* values = view.dtype == own ? reinterpret_cast<const T*>(packed) : decoded.data();
      for (size_t at = 0; at < bounds.size(); ++at) {
        counts[at] += static_cast<int64_t>(
            count_run(values, length, bounds[at], counted == Counted::kMagnitudes));
      }
    }
  });
  return counts;
}

}  // namespace

float float_at_most(double bound) {
  using Limits = std::numeric_limits<float>;
  if (bound < Limits::lowest()) return -Limits::infinity();
  if (bound > Limits::max()) return std::isinf(bound) ? Limits::infinity() : Limits::max();
  const auto rounded = static_cast<float>(bound);
  return rounded > bound ? std::nextafter(rounded, -Limits::infinity()) : rounded;
}

std::vector<int64_t> count_at_most(const View& view, std::span<const double> bounds,
                                   Counted counted) {
  if (bounds.empty()) return {};
  return sketches_in_float(view.dtype) ? count_as<float>(view, DType::kFloat32, bounds, counted)
                                       : count_as<double>(view, DType::kFloat64, bounds, counted);
}

}  // namespace tensorprobe
#endif
