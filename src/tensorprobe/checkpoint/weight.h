#pragma once

// A tensor of a checkpoint, as boxes of elements that lie in files. Joining, cutting and
// transposing move only the boxes, and read nothing.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorprobe/tensor/stored_tensor.h"

namespace tensorprobe::checkpoint {

struct Box {
  Shape origin;
  Shape shape;

  bool operator==(const Box&) const = default;
};

struct Piece {
  Box box;  // In the whole tensor.
  std::shared_ptr<const Path> file;
  Storage storage;
  Shape strides;
  int64_t offset = 0;  // Of the box's first element, in elements.

  // Its part within a box, if it has one.
  std::optional<Piece> within(const Box& other) const;
};

struct Weight {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<Piece> pieces;  // They cover it once. None is empty.
  std::string problem;        // Why it cannot be read, with the file's name.

  std::vector<std::string> keys;  // Of the outermost dicts that it was saved in.
  bool is_aside = false;          // It was saved beside the model, as an average of it might be.
  int64_t most_padding = 0;       // So many of its last rows may stand for no token.
};
using Weights = std::vector<Weight>;

// `tensor` must have been checked against its file.
Weight weight_of(const StoredTensor& tensor, const std::shared_ptr<const Path>& file);
Weight unreadable_weight(std::string name, std::string problem);

// Puts `part` into `whole`. Throws if it is of another dtype, or does not lie within it.
void place(Weight& whole, const Weight& part, const Shape& origin);
// Throws unless its pieces cover it just once.
void check_cover(Weight& weight);

// Throws unless the parts fit together.
Weight joined(std::span<const Weight> parts, size_t axis);
Weight narrowed(const Weight& weight, size_t axis, int64_t start, int64_t length);
// weight[index]
Weight selected(const Weight& weight, int64_t index);
Weight permuted(const Weight& weight, std::span<const size_t> axes);
// With the last two axes exchanged, if it has two.
Weight transposed(const Weight& weight);
// Possible if it is one piece in row-major order. The counts of elements must be equal.
std::optional<Weight> reshaped(const Weight& weight, const Shape& shape);

// Whether the two are the very same bytes, as tied parameters are.
bool share_storage(const Weight& a, const Weight& b);

}  // namespace tensorprobe::checkpoint
