#include "tensorprobe/capture/shards/rules.h"

#include <algorithm>
#include <numeric>

namespace tensorprobe {
namespace {

using Result = std::optional<Shard>;
using Sources = std::optional<AxisSources>;

AxisSources in_order(size_t count) {
  AxisSources sources(count);
  std::iota(sources.begin(), sources.end(), 0);
  return sources;
}

// As broadcasting aligns axes: from the last.
AxisSources aligned(size_t own, size_t count) {
  AxisSources sources(count, kNewAxis);
  for (size_t back = 1; back <= std::min(own, count); ++back) {
    sources[count - back] = static_cast<int64_t>(own - back);
  }
  return sources;
}

std::optional<size_t> axis_of(int64_t number, size_t count) {
  const int64_t axis = number < 0 ? number + static_cast<int64_t>(count) : number;
  return axis >= 0 && axis < static_cast<int64_t>(count) ? std::optional<size_t>(axis)
                                                         : std::nullopt;
}

std::optional<size_t> first_axis(const Shape& numbers, size_t count) {
  return axis_of(numbers.empty() ? 0 : numbers.front(), count);
}

Sources permuted(const Shape& numbers, size_t own) {
  AxisSources sources;
  for (const int64_t number : numbers) {
    const auto axis = axis_of(number, own);
    if (!axis) return std::nullopt;
    sources.push_back(static_cast<int64_t>(*axis));
  }
  return sources;
}

Sources swapped(const Shape& numbers, size_t own) {
  const Sources pair = permuted(numbers, own);
  if (!pair || pair->size() != 2) return std::nullopt;
  AxisSources sources = in_order(own);
  std::iter_swap(sources.begin() + pair->front(), sources.begin() + pair->back());
  return sources;
}

Sources with_new_axis(std::optional<size_t> axis, size_t own) {
  if (!axis || *axis > own) return std::nullopt;
  AxisSources sources = in_order(own);
  sources.insert(sources.begin() + static_cast<ptrdiff_t>(*axis), kNewAxis);
  return sources;
}

// They stay as axes of one element if the result has as many axes as the operand.
Sources without(const Shape& numbers, size_t own, size_t count) {
  const Sources gone = permuted(numbers, own);
  if (!gone || gone->empty()) return std::nullopt;
  AxisSources sources = in_order(own);
  for (const int64_t axis : *gone) sources[static_cast<size_t>(axis)] = kNewAxis;
  if (count != own) std::erase(sources, kNewAxis);
  return sources;
}

// The last two operands are the factors, and any before them is added.
Sources of_factor(const Operation& operation, size_t operand, size_t count) {
  const std::vector<ShardOperand>& all = operation.operands;
  AxisSources sources = aligned(all[operand].shape.size(), count);
  if (all.size() < 2 || all.back().shape.size() < 2 || all[all.size() - 2].shape.size() < 2 ||
      count < 2) {
    return std::nullopt;
  }
  if (operand + 2 == all.size()) sources[count - 1] = kNewAxis;
  if (operand + 1 == all.size()) sources[count - 2] = kNewAxis;
  return sources;
}

// The input, the weight and the bias.
Sources of_layer(size_t operand, size_t own, size_t count, int64_t weights_axis) {
  if (count == 0 || (operand == 1 && own != 2)) return std::nullopt;
  if (operand > 1) return aligned(own, count);
  AxisSources sources = operand == 0 ? in_order(count) : AxisSources(count, kNewAxis);
  sources.back() = operand == 0 ? kNewAxis : weights_axis;
  return sources;
}

// How the axes of one operand come into a result of `count` axes.
Sources sources_of(const Operation& operation, size_t operand, size_t count) {
  using enum ShardRule;
  const size_t own = operation.operands[operand].shape.size();
  const Shape& numbers = operation.numbers;
  switch (operation.rule) {
    case kElementwise:
    case kCopy:
    case kExpand:
      return aligned(own, count);
    case kLikeFirst:
    case kResize:
      return in_order(own);
    case kUnsqueeze:
    case kStack:
      return with_new_axis(first_axis(numbers, count), own);
    case kTranspose:
      return operation.swaps_two_axes || numbers.size() != own ? swapped(numbers, own)
                                                               : permuted(numbers, own);
    case kPermute:
      return permuted(numbers, own);
    case kSwapLast:
      return swapped({-2, -1}, own);
    case kReverse:
      return own == 2 ? swapped({0, 1}, own) : std::nullopt;
    case kSelect:
      return count + 1 == own ? without({numbers.empty() ? 0 : numbers[0]}, own, count)
                              : std::nullopt;
    case kReduce:
      return without(numbers, own, count);
    case kToComplex:
      return without({-1}, own, count);
    case kToReal:
      return with_new_axis(own, own);
    case kLinear:
      return of_layer(operand, own, count, 0);
    case kEmbedding:
      return of_layer(operand, own, count, 1);
    case kAttention:
      return of_layer(0, own, count, 0);
    case kProduct:
      return of_factor(operation, operand, count);
    default:
      return std::nullopt;
  }
}

bool has_say(ShardRule rule, size_t operand) {
  using enum ShardRule;
  if (rule == kCopy) return operand == 1;
  return operand == 0 || rule == kElementwise || rule == kResize || rule == kStack ||
         rule == kLinear || rule == kEmbedding || rule == kProduct;
}

Result by_axes(const Operation& operation, const Shape& shape) {
  Result result;
  for (size_t at = 0; at < operation.operands.size(); ++at) {
    const ShardOperand& operand = operation.operands[at];
    if (operand.shard == nullptr || !has_say(operation.rule, at)) continue;
    if (operation.rule == ShardRule::kLikeFirst && operand.shape != shape) return std::nullopt;
    const Sources sources = sources_of(operation, at, shape.size());
    const Result own = sources ? rearranged(*operand.shard, *sources, shape) : std::nullopt;
    result = result && own ? agreed(*result, *own) : own;
    if (!result) break;
  }
  return result;
}

// The one axis along which they differ. It is past the last if there is none.
std::optional<size_t> changed_axis(const Shape& before, const Shape& after) {
  if (before.size() != after.size()) return std::nullopt;
  const auto [first, other] = std::ranges::mismatch(before, after);
  if (first != before.end() && !std::equal(first + 1, before.end(), other + 1)) return std::nullopt;
  return static_cast<size_t>(first - before.begin());
}

Result of_piece(const Operation& operation, const ShardOperand& source, size_t piece) {
  const Shape& shape = operation.results[piece];
  const auto axis = changed_axis(source.shape, shape);
  if (!axis) return std::nullopt;
  if (*axis == shape.size()) return *source.shard;
  int64_t start = 0;
  for (size_t earlier = 0; earlier < piece; ++earlier)
    start += operation.results[earlier].at(*axis);
  return narrowed(*source.shard, *axis, start, shape[*axis]);
}

Result of_repeats(const Operation& operation, const ShardOperand& source, const Shape& shape) {
  const auto axis = changed_axis(source.shape, shape);
  if (!axis || operation.operands.size() > 1) return std::nullopt;
  if (*axis == shape.size()) return *source.shard;
  const bool has_doubt = std::ranges::any_of(source.shard->axes, &ShardAxis::doubt);
  if (has_doubt || source.shape[*axis] == 0) return std::nullopt;
  return interleaved(*source.shard, *axis, shape[*axis] / source.shape[*axis]);
}

// With a slice for each axis that they leave out.
std::vector<Subscript> in_full(std::vector<Subscript> items, size_t axes) {
  using enum Subscript::Kind;
  const auto named = static_cast<size_t>(std::ranges::count(items, kSlice, &Subscript::kind) +
                                         std::ranges::count(items, kNumber, &Subscript::kind));
  auto gap = std::ranges::find(items, kEllipsis, &Subscript::kind);
  if (gap != items.end()) gap = items.erase(gap);
  items.insert(gap, axes - std::min(axes, named), Subscript{});
  return items;
}

Result of_indexing(const Operation& operation, const ShardOperand& source, const Shape& shape) {
  using enum Subscript::Kind;
  Result shard = *source.shard;
  AxisSources sources;
  size_t axis = 0;
  for (const Subscript& item : in_full(operation.subscripts, source.shape.size())) {
    if (item.kind == kNone) {
      sources.push_back(kNewAxis);
      continue;
    }
    if (!shard || axis == source.shape.size()) return std::nullopt;
    if (item.kind == kSlice) {
      if (sources.size() == shape.size()) return std::nullopt;
      const int64_t start = item.start < 0 ? item.start + source.shape[axis] : item.start;
      if (item.step == 1) shard = narrowed(*shard, axis, start, shape[sources.size()]);
      sources.push_back(static_cast<int64_t>(axis));
    }
    ++axis;
  }
  return shard ? rearranged(*shard, sources, shape) : std::nullopt;
}

Result of_reshape(const Operation& operation, const ShardOperand& source, const Shape& shape) {
  const Shape& numbers = operation.numbers;
  // The numbers of flatten and unflatten are axes, and are not the result's extents.
  const bool are_extents = std::ranges::equal(
      numbers, shape, [](int64_t given, int64_t extent) { return given == extent || given == -1; });
  if (shape == source.shape && numbers.empty()) return *source.shard;
  const auto inferred = static_cast<size_t>(std::ranges::find(numbers, -1) - numbers.begin());
  Result shard =
      reshaped(*source.shard, shape, are_extents ? std::optional(inferred) : std::nullopt);
  // Flattening says which axes it joins, so it leaves nothing open that was not so before.
  const bool flattens = !are_extents && !numbers.empty() && shape.size() < source.shape.size();
  const auto is_open = [](const ShardAxis& axis) {
    return axis.doubt > 0 || (axis.is_split() && axis.extent() == 1);
  };
  if (shard && flattens && std::ranges::none_of(source.shard->axes, is_open)) {
    for (ShardAxis& axis : shard->axes) axis.doubt = 0;
  }
  return shard;
}

}  // namespace

std::optional<Shard> shard_of_result(const Operation& operation, size_t result) {
  using enum ShardRule;
  if (operation.operands.empty()) return std::nullopt;
  const ShardRule rule = operation.rule;
  const Shape& shape = operation.results[result];
  if (rule != kReshape && rule != kSplit && rule != kInterleave && rule != kIndex) {
    return operation.results.size() == 1 || rule == kSelect ? by_axes(operation, shape)
                                                            : std::nullopt;
  }
  const ShardOperand& source = operation.operands.front();
  if (source.shard == nullptr) return std::nullopt;
  if (rule == kSplit) return of_piece(operation, source, result);
  if (rule == kInterleave) return of_repeats(operation, source, shape);
  return rule == kIndex ? of_indexing(operation, source, shape)
                        : of_reshape(operation, source, shape);
}

}  // namespace tensorprobe
