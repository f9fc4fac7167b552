#pragma once

// Carries shards through the calls of a rank whose program, with whole tensors, is that of a single
// process. A call that has no rule here leaves its results without.

#include <string_view>

#include "tensorprobe/capture/shards/shard.h"

namespace tensorprobe {

enum class ShardRule : uint8_t {
  kNone,
  kElementwise,  // It broadcasts all its operands.
  kLikeFirst,    // The result has its first operand's shape.
  kCopy,         // The first operand gets the values of the second.
  kReshape,
  kExpand,
  kUnsqueeze,
  kTranspose,
  kPermute,
  kSwapLast,
  kReverse,
  kResize,  // It changes the extents of some axes.
  kSplit,
  kStack,
  kIndex,
  kSelect,  // It drops one axis.
  kReduce,
  kInterleave,
  kToComplex,
  kToReal,
  kLinear,
  kProduct,
  kEmbedding,
  kAttention,
};

// `subject` is as in a record's name, "Tensor.__iadd__", and of one of a framework's own operators.
ShardRule rule_of_call(std::string_view subject);
// For the frameworks' own modules whose calls may not be seen.
ShardRule rule_of_module(std::string_view qualified_class);

struct ShardOperand {
  Shape shape;
  const Shard* shard = nullptr;
};

// One item between the brackets of `x[...]`.
struct Subscript {
  enum class Kind : uint8_t { kSlice, kNumber, kNone, kEllipsis };

  Kind kind = Kind::kSlice;
  int64_t start = 0;
  int64_t step = 1;
};

struct Operation {
  ShardRule rule = ShardRule::kNone;
  std::vector<ShardOperand> operands;
  Shape numbers;  // The whole numbers among its positional arguments, then those of its axes.
  std::vector<Subscript> subscripts;
  std::vector<Shape> results;
  bool swaps_two_axes = true;  // MindSpore's transpose takes a permutation instead.
};

std::optional<Shard> shard_of_result(const Operation& operation, size_t result);

}  // namespace tensorprobe
