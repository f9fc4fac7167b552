#pragma once

// Where a rank's tensor lies in the one that a single process has, and what a change of shape does
// to that. Each function gives nothing where the answer is not certain.

#include <optional>
#include <vector>

#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// `local` consecutive indices of `whole`, from `offset` on.
struct Stretch {
  int64_t local = 1;
  int64_t whole = 1;
  int64_t offset = 0;

  bool is_split() const { return local != whole; }
  bool operator==(const Stretch&) const = default;
};

struct ShardAxis {
  // The axis is their product, the outermost first. A fused gate and up projection has two: both of
  // the two parts, and a stretch of each.
  std::vector<Stretch> stretches;
  // How many axes before this one the split may belong to instead. With one head to a rank, [1, 64]
  // may be part of [8, 64] or of [1, 512]. That makes no difference until those axes are moved.
  size_t doubt = 0;

  static ShardAxis whole(int64_t extent) { return {{{extent, extent, 0}}}; }
  int64_t extent() const;
  bool is_split() const;
};

struct Shard {
  std::vector<ShardAxis> axes;

  Shape shape() const;
  // These two have an axis for each stretch.
  Placement placement() const;
  Shape box() const;
};

// An even split of one axis. The axis may be `parts` equal parts, each of which is split by itself.
struct AxisSplit {
  int64_t axis = 0;  // From the end if negative.
  int64_t parts = 1;
};

// One of `count` ranks.
struct Share {
  int64_t index = 0;
  int64_t count = 1;
};

std::optional<Shard> shard_of(const Shape& shape, AxisSplit split, Share share);

// `inner` is a part of the tensor that `outer` describes.
std::optional<Shard> nested(const Shard& outer, const Shard& inner);

// The same elements in the same order. `inferred` is the axis whose extent was given as -1.
std::optional<Shard> reshaped(const Shard& shard, const Shape& shape,
                              std::optional<size_t> inferred);

// For each axis of a result, the operand's axis that it comes from, or kNewAxis.
using AxisSources = std::vector<int64_t>;
inline constexpr int64_t kNewAxis = -1;

// Axes that are not split may be dropped, and may change their extents.
std::optional<Shard> rearranged(const Shard& shard, const AxisSources& sources, const Shape& shape);

// `length` indices of an axis, from `start` on. Of a split axis, only whole parts can be taken.
std::optional<Shard> narrowed(Shard shard, size_t axis, int64_t start, int64_t length);

// Each index of an axis, `times` times in a row.
Shard interleaved(Shard shard, size_t axis, int64_t times);

// What two operands say of one result. One's splits must include the other's: splits of different
// axes may be over the same ranks, whose results would then not cover the whole.
std::optional<Shard> agreed(const Shard& first, const Shard& second);

// A shard's values in the shape of its box, which only divides axes.
View in_box(const View& values, const Shape& box);

}  // namespace tensorprobe
