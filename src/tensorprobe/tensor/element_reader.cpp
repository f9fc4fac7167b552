#include "tensorprobe/tensor/element_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <tuple>
#include <utility>

namespace tensorprobe {
namespace {

using Axis = ElementReader::Axis;
using Axes = std::span<const Axis>;

// Elements are moved as bytes, so that a file's unaligned data can be read.
template <size_t Size>
using Item = std::array<std::byte, Size>;

template <typename Word>
struct Register {
  using Type [[gnu::vector_size(16)]] = Word;
};

// The lower or upper halves of a and b, lane by lane in turn.
template <size_t Half, typename V, size_t... Lanes>
V interleave(V a, V b, std::index_sequence<Lanes...> /*lanes*/) {
  constexpr size_t kCount = sizeof...(Lanes);
  return __builtin_shufflevector(a, b, (Half * kCount / 2 + Lanes / 2 + Lanes % 2 * kCount)...);
}

// Transposes a square with 16 bytes to a side: interleaving the first half of the rows with the
// second half, once for each bit of the row number, does that.
template <typename T>
void transpose_registers(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  using Word = std::tuple_element_t<std::countr_zero(sizeof(T)),
                                    std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, __uint128_t>>;
  constexpr int64_t kCount = 16 / sizeof(T);
  constexpr auto kLanes = std::make_index_sequence<kCount>();
  std::array<typename Register<Word>::Type, kCount> rows;
  for (int64_t row = 0; row < kCount; ++row) std::memcpy(&rows[row], from + row * from_stride, 16);
#pragma GCC unroll 4
  for (int64_t round = 1; round < kCount; round *= 2) {
    const auto before = rows;
    for (int64_t row = 0; row < kCount / 2; ++row) {
      rows[2 * row] = interleave<0>(before[row], before[row + kCount / 2], kLanes);
      rows[2 * row + 1] = interleave<1>(before[row], before[row + kCount / 2], kLanes);
    }
  }
  for (int64_t row = 0; row < kCount; ++row) std::memcpy(to + row * to_stride, &rows[row], 16);
}

// Moves a square whose source is contiguous along its rows. Going through a local copy touches each
// cache line once: lines a power of two apart evict each other long before they are used up.
template <typename T, int64_t Side>
void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kStep = 16 / sizeof(T);
  std::array<T, Side * Side> source;
  for (int64_t column = 0; column < Side; ++column) {
    __builtin_prefetch(from + (column + Side) * from_stride, 0, 2);
    std::memcpy(&source[column * Side], from + column * from_stride, Side * sizeof(T));
  }
  for (int64_t row = 0; row < Side; row += kStep) {
    for (int64_t column = 0; column < Side; column += kStep) {
      transpose_registers(&source[column * Side + row], Side, to + row * to_stride + column,
                          to_stride);
    }
  }
}

template <typename T>
void copy_row(const T* from, const Axis& axis, T* to) {
  if (axis.stride == 1) {
    std::copy_n(from, axis.extent, to);
    return;
  }
  for (int64_t at = 0; at < axis.extent; ++at) to[at] = from[at * axis.stride];
}

template <typename T>
void transpose_plane(const T* from, const Axis& rows, const Axis& columns, T* to) {
  constexpr int64_t kSide = 16;
  for (int64_t column = 0; column < columns.extent; column += kSide) {
    const Axis strip{std::min(kSide, columns.extent - column), columns.stride, 1};
    const T* source = from + column * columns.stride;
    int64_t row = 0;
    for (; strip.extent == kSide && row + kSide <= rows.extent; row += kSide) {
      transpose_square<T, kSide>(source + row, columns.stride,
                                 to + row * rows.packed_stride + column, rows.packed_stride);
    }
    for (; row < rows.extent; ++row) {
      copy_row(source + row, strip, to + row * rows.packed_stride + column);
    }
  }
}

template <typename T>
void copy_box(const T* from, Axes axes, T* to) {
  if (axes.size() == 1) return copy_row(from, axes[0], to);
  if (axes.size() == 2 && axes[0].stride == 1) return transpose_plane(from, axes[0], axes[1], to);
  for (int64_t at = 0; at < axes[0].extent; ++at) {
    copy_box(from + at * axes[0].stride, axes.subspan(1), to + at * axes[0].packed_stride);
  }
}

// Copies `slices` whole slices along the first axis.
template <typename T>
void copy_slices(const T* from, Axes axes, int64_t slices, T* to) {
  std::vector<Axis> box(axes.begin(), axes.end());
  box[0].extent = slices;
  const auto last = box.end() - 1;
  if (last->stride != 1) {
    const auto dense = std::find_if(box.begin(), last, [](const Axis& a) { return a.stride == 1; });
    if (dense != last) std::rotate(dense, dense + 1, last);
  }
  copy_box(from, box, to);
}

// A logical range is a part of one slice, some whole slices, and a part of another.
template <typename T>
void copy_range(const T* from, Axes axes, int64_t first, int64_t count, T* to) {
  const int64_t slice_size = axes[0].packed_stride;
  while (count > 0) {
    const T* slice = from + first / slice_size * axes[0].stride;
    const int64_t within = first % slice_size;
    int64_t copied = count / slice_size * slice_size;
    if (within == 0 && copied > 0) {
      copy_slices(slice, axes, count / slice_size, to);
    } else {
      copied = std::min(count, slice_size - within);
      copy_range(slice, axes.subspan(1), within, copied, to);
    }
    first += copied;
    count -= copied;
    to += copied;
  }
}

template <size_t Size>
void gather(const std::byte* from, Axes axes, int64_t first, int64_t count, std::byte* to) {
  copy_range(reinterpret_cast<const Item<Size>*>(from), axes, first, count,
             reinterpret_cast<Item<Size>*>(to));
}

}  // namespace

ElementReader::ElementReader(const View& view)
    : data_(view.data), item_size_(static_cast<int64_t>(traits(view.dtype).size)) {
  int64_t packed_stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    const int64_t extent = view.shape[axis];
    if (extent == 1) continue;
    if (!axes_.empty() && view.strides[axis] == axes_.back().stride * axes_.back().extent) {
      axes_.back().extent *= extent;
    } else {
      axes_.push_back({extent, view.strides[axis], packed_stride});
    }
    packed_stride *= extent;
  }
  if (axes_.empty()) axes_.push_back({1, 1, 1});
  std::reverse(axes_.begin(), axes_.end());
  const size_t alignment = traits(traits(view.dtype).component).size;
  in_place_ = axes_.size() == 1 && axes_[0].stride == 1 &&
              reinterpret_cast<uintptr_t>(data_) % alignment == 0;
}

const std::byte* ElementReader::read(int64_t first, int64_t count) {
  if (in_place_) return data_ + first * item_size_;
  if (count > capacity_) {
    buffer_ = std::make_unique_for_overwrite<std::byte[]>(static_cast<size_t>(count * item_size_));
    capacity_ = count;
  }
  const auto copy = item_size_ == 1   ? gather<1>
                    : item_size_ == 2 ? gather<2>
                    : item_size_ == 4 ? gather<4>
                    : item_size_ == 8 ? gather<8>
                                      : gather<16>;
  copy(data_, axes_, first, count, buffer_.get());
  return buffer_.get();
}

}  // namespace tensorprobe
