#include "tensorprobe/nan/delivery_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/nan/rank_list.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

using Part = Contribution;
using Parts = std::vector<const Part*>;

// A sketch's own rounding, as a share of the tensor's norm, with room for another device's.
constexpr double kFloatSketchError = 4e-6;
constexpr double kDoubleSketchError = 1e-13;
// Covers the sketch's estimate of a distance, and sums that are rounded in any order.
constexpr double kMargin = 2;

// What a tensor that was delivered should be like.
struct Expectation {
  Sketch sketch{};
  bool has_sketch = false;
  double allowed = 0;          // Of the distance from that sketch.
  const Gist* copy = nullptr;  // A tensor that it should equal.
  std::optional<double> highest;
  std::optional<double> lowest;
  bool keeps_nan = false;
  std::string wording;
};

double sketch_error(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return norm_of(tensor) *
         (dtype && !sketches_in_float(*dtype) ? kDoubleSketchError : kFloatSketchError);
}

// Sums of booleans saturate, small integers wrap, and left-out values break the sketch's linearity.
bool is_linear(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return dtype && tensor.positions.empty() &&
         (!traits(*dtype).is_exact() || traits(*dtype).size >= sizeof(int32_t));
}

Gist gist_of(const TensorInfo& tensor) {
  const int64_t size = element_count(tensor.shape);
  if (tensor.sketch.size() != kBuckets || !has_values(tensor)) return {size};
  return {size,
          true,
          is_linear(tensor),
          !non_finite_of(tensor),
          tensor.nan_count > 0,
          to_double(*tensor.max),
          to_double(*tensor.min),
          norm_of(tensor),
          rounding_of(tensor),
          sketch_error(tensor),
          fingerprint(tensor),
          tensor.checksum,
          tensor.sketch};
}

Expectation expect_sum(const std::vector<const Gist*>& inputs, bool is_mean) {
  const auto count = static_cast<double>(inputs.size());
  Expectation expected{.wording = is_mean ? "the mean of the inputs" : "the sum of the inputs"};
  expected.has_sketch = !is_mean || inputs.front()->rounding > 0;
  for (const Gist* input : inputs) {
    expected.has_sketch = expected.has_sketch && input->is_linear;
    expected.keeps_nan = expected.keeps_nan || input->has_nan;
    const double weight = is_mean ? 1 / count : 1;
    for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
      expected.sketch[bucket] += weight * input->sketch[bucket];
    }
    const double rounding = std::sqrt(count) * input->rounding * input->norm;
    expected.allowed += kMargin * weight * (rounding + input->sketch_error);
  }
  return expected;
}

Expectation expect(const Parts& parts, Pattern pattern, size_t operand) {
  std::vector<const Gist*> inputs;
  for (const Part* part : parts) {
    if (!part->sent.empty()) inputs.push_back(&part->sent[operand]);
  }
  const Part& first = *parts.front();
  if (pattern == Pattern::kBroadcast) {
    return {.copy = inputs.front(), .wording = fmt::format("what rank {} sent", first.root)};
  }
  const std::string& reduction = first.reduction;
  if (reduction == "sum" || reduction == "avg") return expect_sum(inputs, reduction == "avg");
  Expectation expected{.wording = fmt::format("the {} of the inputs", reduction)};
  if (std::ranges::any_of(inputs, [](const Gist* input) { return input->has_nan; })) {
    return expected;  // Backends differ in whether a maximum keeps NaN.
  }
  for (const Gist* input : inputs) {
    const double high = input->highest;
    const double low = input->lowest;
    if (reduction == "max") expected.highest = std::max(expected.highest.value_or(high), high);
    if (reduction == "min") expected.lowest = std::min(expected.lowest.value_or(low), low);
  }
  return expected;
}

// The relative error of a copy, or 0 if it is faithful.
double copy_error(const Gist& copy, const Gist& original) {
  if (copy.fingerprint != original.fingerprint) return 1;
  const double distance = sketch_distance(copy.sketch, original.sketch);
  const bool has_checksums = !copy.checksum.empty() && !original.checksum.empty();
  if (has_checksums ? copy.checksum == original.checksum : distance <= original.sketch_error) {
    return 0;
  }
  return std::max(distance / std::max({copy.norm, original.norm, 1e-300}), 1e-16);
}

double error_of(const Gist& result, const Expectation& expected) {
  if (expected.copy != nullptr) return copy_error(result, *expected.copy);
  if (expected.keeps_nan) return result.has_nan ? 0 : 1;
  if (result.has_nan) return 0;  // The search for NaN follows that.
  if (expected.highest && result.highest != *expected.highest) return 1;
  if (expected.lowest && result.lowest != *expected.lowest) return 1;
  if (!expected.has_sketch || !result.is_linear) return 0;
  const double distance = sketch_distance(result.sketch, expected.sketch);
  if (distance <= expected.allowed) return 0;
  return distance / std::max(sketch_norm(expected.sketch), sketch_norm(result.sketch));
}

std::optional<Finding> judge_operand(const Parts& parts, Pattern pattern, size_t operand) {
  const Expectation expected = expect(parts, pattern, operand);
  const Part* blamed = nullptr;
  double error = 0;
  std::vector<int64_t> ranks;
  const auto blame_where = [&](const auto& measure) {
    for (const Part* part : parts) {
      const double own = part->received.empty() ? 0 : measure(part->received[operand]);
      if (own == 0) continue;
      if (own > error) blamed = part;
      error = std::max(error, own);
      ranks.push_back(part->site.rank);
    }
  };
  blame_where([&](const Gist& result) { return error_of(result, expected); });
  std::string wording = expected.wording;
  const Part& first = *parts.front();
  if (blamed == nullptr && pattern == Pattern::kAllReduce) {
    // Whatever the reduction is, all ranks get the same, if not always to the last bit.
    wording = fmt::format("what rank {} got", first.site.rank);
    blame_where([&](const Gist& result) {
      const Gist& model = first.received[operand];
      if (!result.is_finite || !model.is_finite) return 0.0;
      const double own = copy_error(result, model);
      const double allowed =
          std::max(expected.allowed / std::max(model.norm, 1e-300), kMargin * model.rounding);
      return own > kMargin * allowed ? own : 0.0;
    });
  }
  if (blamed == nullptr) return std::nullopt;
  Finding finding = finding_at(
      blamed->site, FindingKind::kCollective,
      fmt::format("What {} delivered to rank{} {} is not {}: it is off by {:.2g} of its size. The "
                  "tensor may have been written while the operation ran, or the ranks may have "
                  "made their calls in different orders.",
                  blamed->site.op(), ranks.size() > 1 ? "s" : "", rank_list(ranks), wording,
                  error));
  finding.error_out = error;
  finding.position = static_cast<double>(blamed->site.order);
  return finding;
}

// Why these parts cannot be held against each other, or nothing.
std::string_view obstacle(const Parts& parts) {
  const auto sender =
      std::ranges::find_if(parts, [](const Part* part) { return !part->sent.empty(); });
  if (sender == parts.end()) return "its inputs are not recorded";
  const std::vector<Gist>& model = (*sender)->sent;
  bool has_result = false;
  for (const Part* part : parts) {
    if (!part->is_complete) return "it was not seen to complete";
    if (part->reduction != (*sender)->reduction) return "the ranks name different reductions";
    if (part->root != (*sender)->root) return "the ranks name different roots";
    has_result = has_result || !part->received.empty();
    for (const std::vector<Gist>* tensors : {&part->sent, &part->received}) {
      if (tensors->empty()) continue;
      if (!std::ranges::equal(*tensors, model, {}, &Gist::size, &Gist::size))
        return "its sizes differ by rank";
      for (const Gist& tensor : *tensors) {
        if (!tensor.is_read && tensor.size > 0) return "its values are not recorded";
      }
    }
  }
  return has_result ? "" : "its results are not recorded";
}

std::optional<Finding> judge(const Parts& parts, Pattern pattern) {
  const Part& first = *parts.front();
  const std::vector<Gist>& operands = first.sent.empty() ? first.received : first.sent;
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    if (operands[operand].size == 0) continue;
    if (std::optional<Finding> finding = judge_operand(parts, pattern, operand)) return finding;
  }
  return std::nullopt;
}

void judge_channel(const std::map<int64_t, std::vector<Part>>& by_rank, const Channel& channel,
                   CheckedDeliveries& out) {
  const std::vector<Part>& of_first = by_rank.begin()->second;
  bool is_even = by_rank.size() == channel.group.size();
  // What one rank has at the end of a step, another may have at the beginning of the next.
  bool may_be_shifted = false;
  for (const auto& [rank, parts] : by_rank) {
    is_even = is_even && parts.size() == of_first.size();
    may_be_shifted = may_be_shifted || parts.back().is_trailing != of_first.back().is_trailing;
  }
  for (size_t sequence = 0; sequence < of_first.size(); ++sequence) {
    Parts parts;
    for (const auto& [rank, own] : by_rank) {
      if (sequence < own.size()) parts.push_back(&own[sequence]);
    }
    std::string_view why = is_even
                               ? obstacle(parts)
                               : "the ranks recorded different numbers of such calls in this step";
    std::optional<Finding> finding = why.empty() ? judge(parts, channel.pattern) : std::nullopt;
    if (finding && may_be_shifted) why = "the ranks' steps may not begin at the same point";
    ++(why.empty() ? out.checked : out.unchecked);
    if (finding && why.empty()) out.findings.push_back(std::move(*finding));
    if (!why.empty() && out.problems.empty()) {
      const Part& first = of_first[sequence];
      out.problems.push_back(fmt::format("{}: {} was not checked: {}", first.site.folder->string(),
                                         first.site.name(), why));
    }
  }
}

}  // namespace

std::vector<Contribution> contributions_of(const Graph& graph, const Location& location,
                                           std::span<const Exchange> exchanges,
                                           ChannelBook& channels) {
  std::vector<Part> parts;
  for (const Exchange& exchange : exchanges) {
    const Pattern pattern = exchange.key.channel.pattern;
    if (pattern != Pattern::kAllReduce && pattern != Pattern::kBroadcast &&
        pattern != Pattern::kReduce) {
      continue;
    }
    const Node& node = graph[exchange.node];
    Part part{site_of(graph, exchange.node, location),
              channels.passage_of(exchange.key),
              exchange.root,
              exchange.is_complete,
              exchange.is_trailing,
              node.record->collective["reduction"].text()};
    for (const size_t leaf : exchange.sent) part.sent.push_back(gist_of(*node.leaves[leaf].tensor));
    for (const size_t leaf : exchange.received)
      part.received.push_back(gist_of(*node.leaves[leaf].tensor));
    parts.push_back(std::move(part));
  }
  return parts;
}

void DeliveryCheck::add(int64_t rank, std::vector<Contribution> parts) {
  ranks_.insert(rank);
  std::ranges::sort(parts, {}, &Part::key);
  for (Part& part : parts) parts_[part.key.channel][rank].push_back(std::move(part));
}

CheckedDeliveries DeliveryCheck::finish(const ChannelBook& channels) const {
  CheckedDeliveries out;
  for (const auto& [channel, number] : channels.numbers()) {
    const auto found = parts_.find(number);
    if (found == parts_.end()) continue;
    const auto is_read = [&](int64_t rank) { return ranks_.contains(rank); };
    if (std::ranges::all_of(channel.group, is_read)) {
      judge_channel(found->second, channel, out);
    } else {
      out.unchecked += std::ssize(found->second.begin()->second);
    }
  }
  std::ranges::stable_sort(out.findings, {}, &Finding::position);
  return out;
}

}  // namespace tensorprobe
