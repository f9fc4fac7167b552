#include "tensorprobe/nan/delivery_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

using Part = DeliveryCheck::Part;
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
  double allowed = 0;                // Of the distance from that sketch.
  const TensorInfo* copy = nullptr;  // A tensor that it should equal.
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

Expectation expect_sum(const std::vector<const TensorInfo*>& inputs, bool is_mean) {
  const auto count = static_cast<double>(inputs.size());
  Expectation expected{.wording = is_mean ? "the mean of the inputs" : "the sum of the inputs"};
  expected.has_sketch = !is_mean || rounding_of(*inputs.front()) > 0;
  for (const TensorInfo* input : inputs) {
    expected.has_sketch = expected.has_sketch && is_linear(*input);
    expected.keeps_nan = expected.keeps_nan || input->nan_count > 0;
    const double weight = is_mean ? 1 / count : 1;
    for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
      expected.sketch[bucket] += weight * input->sketch[bucket];
    }
    const double rounding = std::sqrt(count) * rounding_of(*input) * norm_of(*input);
    expected.allowed += kMargin * weight * (rounding + sketch_error(*input));
  }
  return expected;
}

Expectation expect(const Parts& parts, size_t operand) {
  std::vector<const TensorInfo*> inputs;
  for (const Part* part : parts) {
    if (!part->sent.empty()) inputs.push_back(&part->sent[operand]);
  }
  const Part& first = *parts.front();
  if (first.exchange.key.channel.pattern == Pattern::kBroadcast) {
    return {.copy = inputs.front(),
            .wording = fmt::format("what rank {} sent", first.exchange.root)};
  }
  const std::string& reduction = first.reduction;
  if (reduction == "sum" || reduction == "avg") return expect_sum(inputs, reduction == "avg");
  Expectation expected{.wording = fmt::format("the {} of the inputs", reduction)};
  if (std::ranges::any_of(inputs, [](const TensorInfo* input) { return input->nan_count > 0; })) {
    return expected;  // Backends differ in whether a maximum keeps NaN.
  }
  for (const TensorInfo* input : inputs) {
    const double high = to_double(*input->max);
    const double low = to_double(*input->min);
    if (reduction == "max") expected.highest = std::max(expected.highest.value_or(high), high);
    if (reduction == "min") expected.lowest = std::min(expected.lowest.value_or(low), low);
  }
  return expected;
}

// The relative error of a copy, or 0 if it is faithful.
double copy_error(const TensorInfo& copy, const TensorInfo& original) {
  if (fingerprint(copy) != fingerprint(original)) return 1;
  const double distance = sketch_distance(copy.sketch, original.sketch);
  const bool has_checksums = !copy.checksum.empty() && !original.checksum.empty();
  if (has_checksums ? copy.checksum == original.checksum : distance <= sketch_error(original)) {
    return 0;
  }
  return std::max(distance / std::max({norm_of(copy), norm_of(original), 1e-300}), 1e-16);
}

double error_of(const TensorInfo& result, const Expectation& expected) {
  if (expected.copy != nullptr) return copy_error(result, *expected.copy);
  if (expected.keeps_nan) return result.nan_count > 0 ? 0 : 1;
  if (result.nan_count > 0) return 0;  // The search for NaN follows that.
  if (expected.highest && to_double(*result.max) != *expected.highest) return 1;
  if (expected.lowest && to_double(*result.min) != *expected.lowest) return 1;
  if (!expected.has_sketch || !is_linear(result)) return 0;
  const double distance = sketch_distance(result.sketch, expected.sketch);
  if (distance <= expected.allowed) return 0;
  return distance / std::max(sketch_norm(expected.sketch), sketch_norm(result.sketch));
}

std::optional<Finding> judge_operand(const Parts& parts, size_t operand) {
  const Expectation expected = expect(parts, operand);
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
  blame_where([&](const TensorInfo& result) { return error_of(result, expected); });
  std::string wording = expected.wording;
  const Part& first = *parts.front();
  if (blamed == nullptr && first.exchange.key.channel.pattern == Pattern::kAllReduce) {
    // Whatever the reduction is, all ranks get the same, if not always to the last bit.
    wording = fmt::format("what rank {} got", first.site.rank);
    blame_where([&](const TensorInfo& result) {
      const TensorInfo& model = first.received[operand];
      if (non_finite_of(result) || non_finite_of(model)) return 0.0;
      const double own = copy_error(result, model);
      const double allowed = std::max(expected.allowed / std::max(norm_of(model), 1e-300),
                                      kMargin * rounding_of(model));
      return own > kMargin * allowed ? own : 0.0;
    });
  }
  if (blamed == nullptr) return std::nullopt;
  Finding finding = finding_at(
      blamed->site, FindingKind::kCollective,
      fmt::format("What {} delivered to rank{} {} is not {}: it is off by {:.2g} of its size. The "
                  "tensor may have been written while the operation ran, or the ranks may have "
                  "made their calls in different orders.",
                  blamed->site.op, ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "), wording,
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
  const std::vector<TensorInfo>& model = (*sender)->sent;
  bool has_result = false;
  for (const Part* part : parts) {
    if (!part->exchange.is_complete) return "it was not seen to complete";
    if (part->reduction != (*sender)->reduction) return "the ranks name different reductions";
    if (part->exchange.root != (*sender)->exchange.root) return "the ranks name different roots";
    has_result = has_result || !part->received.empty();
    for (const std::vector<TensorInfo>* tensors : {&part->sent, &part->received}) {
      if (tensors->empty()) continue;
      const auto size = [](const TensorInfo& tensor) { return element_count(tensor.shape); };
      if (!std::ranges::equal(*tensors, model, {}, size, size)) return "its sizes differ by rank";
      for (const TensorInfo& tensor : *tensors) {
        const bool is_read = !tensor.sketch.empty() && has_values(tensor);
        if (!is_read && size(tensor) > 0) return "its values are not recorded";
      }
    }
  }
  return has_result ? "" : "its results are not recorded";
}

std::optional<Finding> judge(const Parts& parts) {
  const Part& first = *parts.front();
  const std::vector<TensorInfo>& operands = first.sent.empty() ? first.received : first.sent;
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    if (element_count(operands[operand].shape) == 0) continue;
    if (std::optional<Finding> finding = judge_operand(parts, operand)) return finding;
  }
  return std::nullopt;
}

void judge_channel(const std::map<int64_t, std::vector<Part>>& by_rank, size_t members,
                   Deliveries& out) {
  const std::vector<Part>& of_first = by_rank.begin()->second;
  bool is_even = by_rank.size() == members;
  // What one rank has at the end of a step, another may have at the beginning of the next.
  bool may_be_shifted = false;
  for (const auto& [rank, parts] : by_rank) {
    is_even = is_even && parts.size() == of_first.size();
    may_be_shifted =
        may_be_shifted || parts.back().exchange.is_trailing != of_first.back().exchange.is_trailing;
  }
  for (size_t sequence = 0; sequence < of_first.size(); ++sequence) {
    Parts parts;
    for (const auto& [rank, own] : by_rank) {
      if (sequence < own.size()) parts.push_back(&own[sequence]);
    }
    std::string_view why = is_even
                               ? obstacle(parts)
                               : "the ranks recorded different numbers of such calls in this step";
    std::optional<Finding> finding = why.empty() ? judge(parts) : std::nullopt;
    if (finding && may_be_shifted) why = "the ranks' steps may not begin at the same point";
    ++(why.empty() ? out.checked : out.unchecked);
    if (finding && why.empty()) out.findings.push_back(std::move(*finding));
    if (!why.empty() && out.problems.empty()) {
      const Part& first = of_first[sequence];
      out.problems.push_back(fmt::format("{}: {} was not checked: {}", first.site.folder.string(),
                                         first.site.name, why));
    }
  }
}

}  // namespace

void DeliveryCheck::add(const Graph& graph, const Location& location,
                        std::span<const Exchange> exchanges) {
  ranks_.push_back(location.rank);
  for (const Exchange& exchange : exchanges) {
    const Pattern pattern = exchange.key.channel.pattern;
    if (pattern != Pattern::kAllReduce && pattern != Pattern::kBroadcast &&
        pattern != Pattern::kReduce) {
      continue;
    }
    const Node& node = graph[exchange.node];
    std::vector<Part>& parts = parts_[exchange.key.channel][location.rank];
    const auto sequence = static_cast<size_t>(exchange.key.sequence);
    parts.resize(std::max(parts.size(), sequence + 1));
    Part& part = parts[sequence] = {site_of(graph, exchange.node, location), exchange,
                                    node.record->collective["reduction"].text()};
    for (const size_t leaf : exchange.sent) part.sent.push_back(*node.leaves[leaf].tensor);
    for (const size_t leaf : exchange.received) part.received.push_back(*node.leaves[leaf].tensor);
  }
}

Deliveries DeliveryCheck::finish() const {
  Deliveries out;
  for (const auto& [channel, by_rank] : parts_) {
    const auto is_read = [&](int64_t rank) { return std::ranges::count(ranks_, rank) > 0; };
    if (std::ranges::all_of(channel.group, is_read)) {
      judge_channel(by_rank, channel.group.size(), out);
    } else {
      out.unchecked += std::ssize(by_rank.begin()->second);
    }
  }
  std::ranges::stable_sort(out.findings, {}, &Finding::position);
  return out;
}

}  // namespace tensorprobe
