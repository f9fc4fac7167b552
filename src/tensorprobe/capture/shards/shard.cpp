#include "tensorprobe/capture/shards/shard.h"

#include <algorithm>

namespace tensorprobe {
namespace {

using Stretches = std::vector<Stretch>;

// Joins neighbours whose indices together are consecutive.
Stretches joined(const Stretches& stretches) {
  Stretches result;
  for (Stretch inner : stretches) {
    while (!result.empty() && (!inner.is_split() || result.back().local == 1)) {
      const Stretch outer = result.back();
      result.pop_back();
      inner = {outer.local * inner.local, outer.whole * inner.whole,
               outer.offset * inner.whole + inner.offset};
    }
    result.push_back(inner);
  }
  if (result.empty()) result.emplace_back();
  return result;
}

bool is_divisible(const Stretch& stretch, int64_t by) {
  return by > 0 && stretch.local % by == 0 && stretch.whole % by == 0 && stretch.offset % by == 0;
}

// Takes the innermost `extent` elements off `rest`. Says if that divided a stretch.
std::optional<ShardAxis> take_axis(Stretches& rest, int64_t extent, bool& has_divided) {
  Stretches taken;
  while (extent > 1) {
    Stretch& last = rest.back();
    if (extent % last.local == 0) {
      extent /= last.local;
      taken.insert(taken.begin(), last);
      rest.pop_back();
    } else if (is_divisible(last, extent)) {
      last = {last.local / extent, last.whole / extent, last.offset / extent};
      taken.insert(taken.begin(), {extent, extent, 0});
      has_divided = true;
      break;
    } else {
      return std::nullopt;
    }
  }
  return ShardAxis{joined(taken)};
}

// Whether its split could be that of a count of one before it, such as of a rank's only head.
bool may_shift(const ShardAxis& axis) {
  const Stretch& first = axis.stretches.front();
  return first.is_split() && is_divisible(first, first.local);
}

void shift_split(Shard& shard, size_t axis) {
  ShardAxis& own = shard.axes[axis];
  Stretch& first = own.stretches.front();
  shard.axes[axis - 1] = {{{1, first.whole / first.local, first.offset / first.local}},
                          own.doubt > 0 ? own.doubt - 1 : 0};
  first = {first.local, first.local, 0};
  own = {joined(own.stretches)};
}

bool follows_whole_unit(const Shard& shard, size_t axis) {
  return axis > 0 && shard.axes[axis - 1].stretches == Stretches(1);
}

size_t units_before(const Shard& shard, size_t axis, size_t first) {
  size_t count = 0;
  while (axis - count > first && follows_whole_unit(shard, axis - count)) ++count;
  return count;
}

// `kept` axes at the front are as they were. `is_sure` is for a split axis that was only divided.
void note_doubts(Shard& shard, size_t kept, bool is_sure) {
  for (size_t axis = std::max<size_t>(kept, 1); axis < shard.axes.size(); ++axis) {
    if (!may_shift(shard.axes[axis])) continue;
    const size_t new_units = units_before(shard, axis, kept);
    shard.axes[axis].doubt =
        new_units > 0 || is_sure ? new_units : std::max<size_t>(1, units_before(shard, axis, 0));
  }
}

bool includes_splits_of(const Shard& first, const Shard& second) {
  return std::ranges::equal(first.axes, second.axes, [](const ShardAxis& a, const ShardAxis& b) {
    return a.stretches == b.stretches || (!b.is_split() && a.extent() == b.extent());
  });
}

}  // namespace

int64_t ShardAxis::extent() const {
  int64_t product = 1;
  for (const Stretch& stretch : stretches) product *= stretch.local;
  return product;
}

bool ShardAxis::is_split() const { return std::ranges::any_of(stretches, &Stretch::is_split); }

Shape Shard::shape() const {
  Shape extents;
  for (const ShardAxis& axis : axes) extents.push_back(axis.extent());
  return extents;
}

Placement Shard::placement() const {
  Placement result;
  for (const ShardAxis& axis : axes) {
    for (const Stretch& stretch : axis.stretches) {
      result.global_shape.push_back(stretch.whole);
      result.offset.push_back(stretch.offset);
    }
  }
  return result;
}

Shape Shard::box() const {
  Shape extents;
  for (const ShardAxis& axis : axes) {
    for (const Stretch& stretch : axis.stretches) extents.push_back(stretch.local);
  }
  return extents;
}

std::optional<Shard> shard_of(const Shape& shape, AxisSplit split, Share share) {
  const int64_t at = split.axis < 0 ? split.axis + std::ssize(shape) : split.axis;
  if (at < 0 || at >= std::ssize(shape)) return std::nullopt;
  const auto axis = static_cast<size_t>(at);
  if (shape[axis] == 0 || shape[axis] % split.parts != 0) return std::nullopt;
  Shard shard;
  for (const int64_t extent : shape) shard.axes.push_back(ShardAxis::whole(extent));
  const int64_t length = shape[axis] / split.parts;
  shard.axes[axis] = {joined(
      {{split.parts, split.parts, 0}, {length, length * share.count, length * share.index}})};
  return shard;
}

std::optional<Shard> nested(const Shard& outer, const Shard& inner) {
  if (outer.axes.size() != inner.axes.size()) return std::nullopt;
  Shard result = outer;
  for (size_t axis = 0; axis < outer.axes.size(); ++axis) {
    const ShardAxis& part = inner.axes[axis];
    Stretches& own = result.axes[axis].stretches;
    if (!part.is_split()) continue;
    if (!outer.axes[axis].is_split()) {
      own = part.stretches;
    } else if (own.size() == 1 && part.stretches.size() == 1) {
      own = {{part.extent(), own[0].whole, own[0].offset + part.stretches[0].offset}};
    } else {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Shard> reshaped(const Shard& shard, const Shape& shape,
                              std::optional<size_t> inferred) {
  const Shape old = shard.shape();
  if (element_count(old) != element_count(shape) || element_count(old) == 0) return std::nullopt;
  auto kept = static_cast<size_t>(std::ranges::mismatch(old, shape).in1 - old.begin());
  Stretches rest;
  bool is_sure = true;
  for (size_t axis = kept; axis < old.size(); ++axis) {
    const ShardAxis& one = shard.axes[axis];
    rest.insert(rest.end(), one.stretches.begin(), one.stretches.end());
    is_sure = is_sure && one.doubt == 0 && (old[axis] > 1 || !one.is_split());
  }
  rest = joined(rest);
  if (rest.back().local == 1 && rest.back().is_split()) return std::nullopt;

  Shard result = shard;
  result.axes.resize(shape.size());
  bool has_divided = false;
  for (size_t axis = shape.size(); axis-- > kept;) {
    std::optional<ShardAxis> taken = take_axis(rest, shape[axis], has_divided);
    if (!taken) return std::nullopt;
    result.axes[axis] = std::move(*taken);
  }
  if (old == shape) {
    // It may have joined a count of one to the axis before, which changes no extent.
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      ShardAxis& one = result.axes[axis];
      if (may_shift(one) && shape[axis] > 1) one.doubt = std::max<size_t>(one.doubt, 1);
    }
    return result;
  }
  const bool is_unflattened = old.size() == kept + 1 && shape.size() > old.size();
  note_doubts(result, kept, is_sure && (has_divided || is_unflattened));
  const bool names_the_count = is_unflattened && kept > 0 && inferred == kept &&
                               shape.size() == kept + 2 && shape[kept] == 1;
  if (names_the_count && is_sure && result.axes.back().doubt > 0) shift_split(result, kept + 1);
  return result;
}

std::optional<Shard> rearranged(const Shard& shard, const AxisSources& sources,
                                const Shape& shape) {
  if (sources.size() != shape.size()) return std::nullopt;
  Shard result;
  for (const int64_t extent : shape) result.axes.push_back(ShardAxis::whole(extent));
  for (size_t axis = 0; axis < shard.axes.size(); ++axis) {
    const ShardAxis& own = shard.axes[axis];
    if (!own.is_split()) continue;
    const auto to = static_cast<size_t>(std::ranges::find(sources, static_cast<int64_t>(axis)) -
                                        sources.begin());
    if (to == sources.size() || to < own.doubt || axis < own.doubt) return std::nullopt;
    for (size_t back = 0; back <= own.doubt; ++back) {
      const bool stays = sources[to - back] == static_cast<int64_t>(axis - back) &&
                         shape[to - back] == shard.axes[axis - back].extent();
      if (!stays) return std::nullopt;
    }
    result.axes[to] = own;
  }
  return result;
}

std::optional<Shard> narrowed(Shard shard, size_t axis, int64_t start, int64_t length) {
  ShardAxis& own = shard.axes[axis];
  if (length == own.extent()) return shard;
  // A program that cuts this axis does not take it for the split one.
  if (own.doubt > 0 && follows_whole_unit(shard, axis)) shift_split(shard, axis);
  for (size_t later = axis + 1; later < shard.axes.size(); ++later) {
    if (later - shard.axes[later].doubt <= axis) return std::nullopt;
  }
  if (!own.is_split()) {
    own = ShardAxis::whole(length);
    return shard;
  }
  Stretch& parts = own.stretches.front();
  if (parts.is_split() || own.extent() == 0 || length == 0) return std::nullopt;
  const int64_t part = own.extent() / parts.local;
  if (start % part != 0 || length % part != 0) return std::nullopt;
  parts = {length / part, length / part, 0};
  own.stretches = joined(own.stretches);
  return shard;
}

Shard interleaved(Shard shard, size_t axis, int64_t times) {
  Stretches& own = shard.axes[axis].stretches;
  own.push_back({times, times, 0});
  own = joined(own);
  return shard;
}

std::optional<Shard> agreed(const Shard& first, const Shard& second) {
  const bool is_first = includes_splits_of(first, second);
  if (!is_first && !includes_splits_of(second, first)) return std::nullopt;
  Shard result = is_first ? first : second;
  for (size_t axis = 0; axis < result.axes.size(); ++axis) {
    if (first.axes[axis].is_split() && second.axes[axis].is_split()) {
      result.axes[axis].doubt = std::min(first.axes[axis].doubt, second.axes[axis].doubt);
    }
  }
  return result;
}

View in_box(const View& values, const Shape& box) {
  if (element_count(values.shape) == 0) return values;
  View result{values.data, values.dtype, box, Shape(box.size())};
  size_t axis = values.shape.size();
  int64_t left = 1;
  int64_t stride = 0;
  for (size_t at = box.size(); at-- > 0;) {
    if (box[at] == 1) continue;
    while (left == 1) {
      left = values.shape[--axis];
      stride = values.strides[axis];
    }
    result.strides[at] = stride;
    stride *= box[at];
    left /= box[at];
  }
  return result;
}

}  // namespace tensorprobe
