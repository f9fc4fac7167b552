#include "tensorprobe/checkpoint/weight.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "tensorprobe/base/error.h"

namespace tensorprobe::checkpoint {
namespace {

Weight without_pieces(const Weight& weight) {
  return {weight.name,    weight.dtype, weight.shape,    {},
          weight.problem, weight.keys,  weight.is_aside, weight.most_padding};
}

bool overlap(const Box& a, const Box& b) {
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.origin[axis] >= b.origin[axis] + b.shape[axis] ||
        b.origin[axis] >= a.origin[axis] + a.shape[axis]) {
      return false;
    }
  }
  return true;
}

// Sweeping along it, a piece meets few others.
size_t most_cut_axis(const Weight& weight) {
  std::vector<size_t> cuts;
  for (size_t axis = 0; axis < weight.shape.size(); ++axis) {
    std::set<int64_t> origins;
    for (const Piece& piece : weight.pieces) origins.insert(piece.box.origin[axis]);
    cuts.push_back(origins.size());
  }
  return static_cast<size_t>(std::ranges::max_element(cuts) - cuts.begin());
}

void check_overlap(Weight& weight) {
  const size_t axis = most_cut_axis(weight);
  std::vector<Piece>& pieces = weight.pieces;
  std::ranges::stable_sort(pieces, {}, [&](const Piece& piece) { return piece.box.origin[axis]; });
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    const int64_t end = piece->box.origin[axis] + piece->box.shape[axis];
    for (auto next = piece + 1; next != pieces.end() && next->box.origin[axis] < end; ++next) {
      if (overlap(piece->box, next->box)) fail("its shards overlap");
    }
  }
}

Shape reordered(const Shape& values, std::span<const size_t> axes) {
  Shape result;
  for (const size_t axis : axes) result.push_back(values[axis]);
  return result;
}

}  // namespace

std::optional<Piece> Piece::within(const Box& other) const {
  if (!overlap(box, other)) return std::nullopt;
  Piece part = *this;
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    const int64_t start = std::max(box.origin[axis], other.origin[axis]);
    const int64_t end =
        std::min(box.origin[axis] + box.shape[axis], other.origin[axis] + other.shape[axis]);
    part.offset += (start - box.origin[axis]) * strides[axis];
    part.box.origin[axis] = start;
    part.box.shape[axis] = end - start;
  }
  return part;
}

Weight weight_of(const StoredTensor& tensor, const std::shared_ptr<const Path>& file) {
  if (std::ranges::any_of(tensor.strides, [](int64_t stride) { return stride < 0; })) {
    fail("impossible strides {}", shape_text(tensor.strides));
  }
  if (tensor.unpack) fail("elements of less than a byte are not supported");
  Weight weight{tensor.name, tensor.dtype, tensor.shape};
  if (element_count(tensor.shape) == 0) return weight;
  weight.pieces.push_back({{Shape(tensor.shape.size()), tensor.shape},
                           file,
                           tensor.storage,
                           tensor.strides,
                           tensor.offset});
  return weight;
}

Weight unreadable_weight(std::string name, std::string problem) {
  return {.name = std::move(name), .problem = std::move(problem)};
}

void place(Weight& whole, const Weight& part, const Shape& origin) {
  if (!part.problem.empty()) throw Error(part.problem);
  bool fits = part.dtype == whole.dtype && part.shape.size() == whole.shape.size() &&
              origin.size() == whole.shape.size();
  for (size_t axis = 0; fits && axis < origin.size() && !part.pieces.empty(); ++axis) {
    fits = origin[axis] >= 0 && origin[axis] <= whole.shape[axis] - part.shape[axis];
  }
  if (!fits) {
    fail("a shard of {} {} at {} does not fit into {} {}", traits(part.dtype).name,
         shape_text(part.shape), shape_text(origin), traits(whole.dtype).name,
         shape_text(whole.shape));
  }
  for (Piece piece : part.pieces) {
    std::ranges::transform(piece.box.origin, origin, piece.box.origin.begin(), std::plus());
    whole.pieces.push_back(std::move(piece));
  }
}

void check_cover(Weight& weight) {
  const int64_t count = element_count(weight.shape);
  if (weight.pieces.size() > 1) check_overlap(weight);
  int64_t covered = 0;
  for (const Piece& piece : weight.pieces) covered += element_count(piece.box.shape);
  if (covered != count) fail("its shards hold {} of its {} elements", covered, count);
}

Weight joined(std::span<const Weight> parts, size_t axis) {
  Weight whole = without_pieces(parts.front());
  for (const Weight& part : parts) {
    if (!part.problem.empty()) throw Error(part.problem);
    if (axis >= part.shape.size())
      fail("its shape {} has no axis {}", shape_text(part.shape), axis);
  }
  for (const Weight& part : parts.subspan(1)) {
    if (__builtin_add_overflow(whole.shape[axis], part.shape[axis], &whole.shape[axis])) {
      fail("impossible shape {}", shape_text(part.shape));
    }
  }
  Shape origin(whole.shape.size());
  for (const Weight& part : parts) {
    place(whole, part, origin);
    origin[axis] += part.shape[axis];
  }
  check_cover(whole);
  return whole;
}

Weight narrowed(const Weight& weight, size_t axis, int64_t start, int64_t length) {
  Weight result = without_pieces(weight);
  result.shape[axis] = length;
  if (length == 0) return result;
  Box box{Shape(weight.shape.size()), result.shape};
  box.origin[axis] = start;
  for (const Piece& piece : weight.pieces) {
    std::optional<Piece> part = piece.within(box);
    if (!part) continue;
    part->box.origin[axis] -= start;
    result.pieces.push_back(*std::move(part));
  }
  return result;
}

Weight selected(const Weight& weight, int64_t index) {
  std::vector<size_t> axes(weight.shape.size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  return permuted(narrowed(weight, 0, index, 1), axes);
}

Weight permuted(const Weight& weight, std::span<const size_t> axes) {
  Weight result = weight;
  result.shape = reordered(weight.shape, axes);
  for (Piece& piece : result.pieces) {
    piece.box = {reordered(piece.box.origin, axes), reordered(piece.box.shape, axes)};
    piece.strides = reordered(piece.strides, axes);
  }
  return result;
}

Weight transposed(const Weight& weight) {
  std::vector<size_t> axes(weight.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (axes.size() >= 2) std::swap(axes.back(), axes[axes.size() - 2]);
  return permuted(weight, axes);
}

std::optional<Weight> reshaped(const Weight& weight, const Shape& shape) {
  if (weight.pieces.size() != 1) return std::nullopt;
  const Shape row_major = row_major_strides(weight.shape);
  for (size_t axis = 0; axis < row_major.size(); ++axis) {
    if (weight.shape[axis] > 1 && weight.pieces[0].strides[axis] != row_major[axis]) {
      return std::nullopt;
    }
  }
  Weight result = weight;
  result.shape = shape;
  result.pieces[0].box = {Shape(shape.size()), shape};
  result.pieces[0].strides = row_major_strides(shape);
  return result;
}

bool share_storage(const Weight& a, const Weight& b) {
  const auto address = [](const Piece& piece) {
    return std::tie(piece.storage.position, piece.offset, piece.box, piece.strides, *piece.file);
  };
  return a.dtype == b.dtype && !a.pieces.empty() &&
         std::ranges::equal(a.pieces, b.pieces, {}, address, address);
}

}  // namespace tensorprobe::checkpoint
