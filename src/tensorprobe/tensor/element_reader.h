#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// How many elements to read at a time: enough rows for a transposed tensor to use whole cache
// lines, and few enough to stay in cache.
inline constexpr int64_t kChunkElements = int64_t{1} << 18;

// Hands out a view's elements in logical row-major order. Everything that reads a tensor goes
// through it, which is why no result depends on the layout.
class ElementReader {
 public:
  explicit ElementReader(const View& view);

  // `count` elements from logical index `first`, packed and aligned. They are the view's own memory
  // where that is possible, and otherwise a copy that lasts until the next call.
  const std::byte* read(int64_t first, int64_t count);

  // How many elements to read at a time. Rows that are only copied should stay in the first cache.
  int64_t best_chunk() const {
    return !in_place_ && axes_.back().stride == 1 ? 4096 : kChunkElements;
  }

  // One dimension of the view, in elements, after neighbours that act as one have been merged.
  struct Axis {
    int64_t extent;
    int64_t stride;
    int64_t packed_stride;
  };

 private:
  const std::byte* data_;
  int64_t item_size_;
  std::vector<Axis> axes_;
  bool in_place_;
  std::unique_ptr<std::byte[]> buffer_;
  int64_t capacity_ = 0;
};

// Calls take(bytes) on all of the view's elements, in order.
template <typename Take>
void for_each_chunk(const View& view, Take take) {
  const int64_t count = element_count(view.shape);
  ElementReader reader(view);
  for (int64_t first = 0; first < count; first += kChunkElements) {
    const int64_t length = std::min(kChunkElements, count - first);
    take(std::string_view(reinterpret_cast<const char*>(reader.read(first, length)),
                          static_cast<size_t>(length) * traits(view.dtype).size));
  }
}

}  // namespace tensorprobe
