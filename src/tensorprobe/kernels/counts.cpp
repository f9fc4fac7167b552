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

// Compilers vectorise it for each target.
int32_t agree_floats(const float* a, const float* b, size_t count) {
  const auto sign = [](float value) { return int32_t{value > 0} - int32_t{value < 0}; };
  int32_t total = 0;
  for (size_t at = 0; at < count; ++at) total += sign(a[at]) * sign(b[at]);
  return total;
}

}  // namespace tensorprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorprobe {

HWY_EXPORT(count_floats);
HWY_EXPORT(count_doubles);
HWY_EXPORT(agree_floats);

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

// Floats of the same signs as a view's elements, a run at a time.
class SignReader {
 public:
  explicit SignReader(const View& view) : dtype_(view.dtype), reader_(view) {}

  const float* read(int64_t first, size_t count) {
    const std::byte* packed = reader_.read(first, static_cast<int64_t>(count));
    if (dtype_ == DType::kFloat32) return reinterpret_cast<const float*>(packed);
    if (dtype_ != DType::kFloat64) {
      decode(dtype_, packed, count, floats_.data());
      return floats_.data();
    }
    std::transform(reinterpret_cast<const double*>(packed),
                   reinterpret_cast<const double*>(packed) + count, floats_.begin(),
                   [](double value) { return value > 0   ? 1.0F
                                             : value < 0 ? -1.0F
                                                         : 0.0F; });
    return floats_.data();
  }

 private:
  DType dtype_;
  ElementReader reader_;
  std::array<float, kTileSize> floats_{};
};

}  // namespace

int64_t sign_agreement(const View& a, const View& b) {
  SignReader first(a);
  SignReader second(b);
  int64_t total = 0;
  const int64_t count = element_count(a.shape);
  for (int64_t at = 0; at < count; at += kTileSize) {
    const size_t length = std::min(kTileSize, static_cast<size_t>(count - at));
    total +=
        HWY_DYNAMIC_DISPATCH(agree_floats)(first.read(at, length), second.read(at, length), length);
  }
  return total;
}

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
