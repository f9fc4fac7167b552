#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

using Shape = std::vector<int64_t>;

// Borrowed host memory. Strides count elements, and may be zero or negative.
struct View {
  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;
};

// Where a shard lies in the tensor that it is part of.
struct Placement {
  Shape global_shape;
  Shape offset;

  bool operator==(const Placement&) const = default;
};

// The element offsets that a non-empty view reaches, relative to its first element. Inclusive.
struct Reach {
  int64_t lowest = 0;
  int64_t highest = 0;
};

// These three throw on a negative extent or a result beyond 64 bits.
int64_t element_count(const Shape& shape);
Shape row_major_strides(const Shape& shape);
Reach reach(const Shape& shape, const Shape& strides);

View contiguous_view(const void* data, DType dtype, Shape shape);

// As Python prints a list: "[3, 4]".
std::string shape_text(const Shape& shape);

}  // namespace tensorprobe
