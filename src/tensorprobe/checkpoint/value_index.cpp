#include "tensorprobe/checkpoint/value_index.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/check/float_format.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/pair_judge.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr size_t kMostTried = 16;
// Wide enough for any format that a weight may have been through.
constexpr double kRelativeSlack = 0x1p-2;
constexpr double kLeastSlack = 0x1p-24;

Shape sorted(Shape shape) {
  std::ranges::sort(shape);
  return shape;
}

// From 0 for equal samples. Infinite if rounding cannot have made one of the other.
double distance(const Sample& a, const Sample& b) {
  double sum = 0;
  for (size_t at = 0; at < a.values.size(); ++at) {
    const double error = std::abs(a.values[at] - b.values[at]);
    if (error > kRelativeSlack * std::abs(a.values[at]) + a.slack + b.slack) return INFINITY;
    sum += error;
  }
  return sum;
}

// How many parts the two names share, at their starts, at their ends, and anywhere.
ptrdiff_t similarity(const Parts& a, const Parts& b) {
  const auto shared = std::ranges::count_if(
      a, [&](const std::string& part) { return std::ranges::find(b, part) != b.end(); });
  return shared + (std::ranges::mismatch(a, b).in1 - a.begin()) +
         (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
}

std::optional<Sample> sample_of(const Weight& weight) {
  if (!weight.problem.empty()) return std::nullopt;
  try {
    return Sample(weight);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<ValueIndex::Match> try_match(const Weight& wanted, const Weight& other) {
  try {
    if (are_alike(wanted, other)) return {{&other, false}};
    if (wanted.shape.size() >= 2 && are_alike(transposed(wanted), other)) return {{&other, true}};
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Sample::Sample(const Weight& weight)
    : slack(std::max(kLeastSlack, format_of(weight.dtype).spacing(0))) {
  if (weight.pieces.empty()) return;
  int64_t side = INT64_MAX;
  for (const int64_t extent : weight.shape) side = extent > 1 ? std::min(side, extent) : side;
  WeightReader reader(weight);
  std::vector<double> element;
  for (size_t at = 0; at < values.size(); ++at) {
    Box box{weight.shape, Shape(weight.shape.size(), 1)};
    const auto count = static_cast<int64_t>(values.size());
    const int64_t index = static_cast<int64_t>(at) * std::max<int64_t>(side / count, 1) % side;
    for (int64_t& origin : box.origin) origin = origin > 1 ? index : 0;
    widen(reader.read(box), element);
    values[at] = std::isfinite(element[0]) ? element[0] : 0;
  }
}

bool Sample::is_constant() const {
  return std::ranges::count(values, values[0]) == std::ssize(values);
}

ValueIndex::ValueIndex(const std::vector<const Weight*>& weights) {
  for (const Weight* weight : weights) groups_[sorted(weight->shape)].unread.push_back(weight);
}

std::optional<ValueIndex::Match> ValueIndex::find(
    const Weight& wanted, bool accepts_constant,
    const std::function<bool(const Weight&)>& is_eligible) {
  const auto group = groups_.find(sorted(wanted.shape));
  if (group == groups_.end()) return std::nullopt;
  const std::optional<Sample> sample = sample_of(wanted);
  if (!sample || (sample->is_constant() && !accepts_constant)) return std::nullopt;
  auto& [unread, sampled] = group->second;
  for (const Weight* weight : std::exchange(unread, {})) {
    if (const auto other = sample_of(*weight)) sampled.emplace_back(weight, *other);
  }
  const Parts parts = parts_of(wanted.name);
  std::vector<std::pair<std::pair<double, ptrdiff_t>, const Weight*>> ranked;
  for (const auto& [weight, other] : sampled) {
    const double apart = distance(*sample, other);
    if (std::isinf(apart) || !is_eligible(*weight)) continue;
    ranked.push_back({{apart, -similarity(parts, parts_of(weight->name))}, weight});
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  ranked.resize(std::min(ranked.size(), kMostTried));
  for (const auto& [rank, weight] : ranked) {
    if (const auto match = try_match(wanted, *weight)) return match;
  }
  return std::nullopt;
}

}  // namespace tensorprobe::checkpoint
