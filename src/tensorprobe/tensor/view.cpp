#include "tensorprobe/tensor/view.h"

#include <fmt/format.h>

#include <utility>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

int64_t times_extent(int64_t count, int64_t extent, const Shape& shape) {
  if (extent < 0 || __builtin_mul_overflow(count, extent, &count)) {
    fail("impossible shape {}", shape_text(shape));
  }
  return count;
}

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = times_extent(count, extent, shape);
  return count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = times_extent(stride, shape[axis] == 0 ? 1 : shape[axis], shape);
  }
  return strides;
}

Reach reach(const Shape& shape, const Shape& strides) {
  Reach result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t span = times_extent(strides[axis], shape[axis] - 1, shape);
    int64_t& end = span < 0 ? result.lowest : result.highest;
    if (__builtin_add_overflow(end, span, &end)) fail("impossible strides {}", shape_text(strides));
  }
  return result;
}

View contiguous_view(const void* data, DType dtype, Shape shape) {
  Shape strides = row_major_strides(shape);
  return {static_cast<const std::byte*>(data), dtype, std::move(shape), std::move(strides)};
}

std::string shape_text(const Shape& shape) {
  std::string text = "[";
  for (const int64_t extent : shape)
    text.append(text.size() > 1 ? ", " : "").append(fmt::format_int(extent).c_str());
  return text += ']';
}

}  // namespace tensorprobe
