#include "tensorprobe/nan/nan_reason.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/nan/non_finite.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostOperands = 3;
// Operands whose product is smaller cannot well sum to the end of the dtype's range.
constexpr double kLargeHalf = 16;
constexpr double kLargeFloat = 1e30;
constexpr double kVanishingHalf = 0x1p-25;  // It rounds to 0.

// `words` has a space at each end and between the names.
bool is_one_of(const Node& node, std::string_view words) {
  std::string name(node.subject.substr(node.subject.rfind('.') + 1));
  std::erase(name, '_');
  return words.find(" " + name + " ") != std::string_view::npos;
}

struct Range {
  double low;
  double high;

  bool holds_zero() const { return low <= 0 && high >= 0; }
};

std::optional<Range> range_of(const Leaf& leaf) {
  if (leaf.tensor != nullptr) {
    if (!has_values(*leaf.tensor)) return std::nullopt;
    return Range{to_double(*leaf.tensor->min), to_double(*leaf.tensor->max)};
  }
  const Number* number = (*leaf.argument)["value"].number();
  if (number == nullptr) return std::nullopt;
  return Range{to_double(*number), to_double(*number)};
}

// A range that fails every comparison stands for one that is unknown.
Range range_at(const Node& node, std::string_view slot) {
  const auto leaf = std::ranges::find_if(
      node.leaves, [&](const Leaf& any) { return common_slot(any.slot) == slot; });
  const Range unknown{std::nan(""), std::nan("")};
  return leaf == node.leaves.end() ? unknown : range_of(*leaf).value_or(unknown);
}

std::string_view domain_error(const Node& node, const NonFinite& made) {
  const Range first = range_at(node, "input.0");
  const Range second = range_at(node, "input.1");
  if (is_one_of(node, " log log2 log10 log1p logit xlogy ")) {
    return made.has_nan ? "the logarithm of a negative number" : "the logarithm of 0";
  }
  if (is_one_of(node, " sqrt rsqrt ") && made.has_nan) return "the root of a negative number";
  if (is_one_of(node, " acos asin acosh atanh arccos arcsin arccosh arctanh erfinv ")) {
    return "an argument outside the function's domain";
  }
  if (is_one_of(node, " pow ipow ") && made.has_nan && first.low < 0) {
    return "a fractional power of a negative number";
  }
  const bool divides_by_zero =
      (is_one_of(node, " rsqrt reciprocal rtruediv rdiv ") && first.holds_zero()) ||
      (is_one_of(node, " pow ipow ") && first.holds_zero() && second.low < 0) ||
      (is_one_of(node, " div divide truediv itruediv truedivide floordiv fmod mod remainder ") &&
       second.holds_zero());
  if (divides_by_zero) return made.has_inf ? "a division by 0, or nearly 0" : "0 divided by 0";
  if (made.has_inf) return {};
  if (is_one_of(node, " crossentropy nllloss CrossEntropyLoss NLLLoss ")) {
    return "a mean over nothing, as when every target is ignored";
  }
  if (is_one_of(node, " mean var std varmean stdmean ")) return "a mean over too few values";
  return {};
}

double product_of_peaks(const Node& node) {
  double product = 1;
  for (const Leaf& leaf : node.leaves) {
    const std::optional<Range> range = leaf.is_output ? std::nullopt : range_of(leaf);
    if (range) product *= std::max({1.0, -range->low, range->high});
  }
  return product;
}

std::string constant_in(const Node& node) {
  for (const Leaf& leaf : node.leaves) {
    if (leaf.is_output || leaf.argument == nullptr || !non_finite_of(*leaf.argument)) continue;
    return fmt::format("{} is {}", leaf.slot, argument_text(*leaf.argument));
  }
  return {};
}

std::string reason(const Graph& graph, Port result, const NonFinite& made) {
  const Node& node = graph[result.node];
  if (const std::string constant = constant_in(node); !constant.empty()) {
    return constant + (node.family == Family::kProduct && made.has_nan && !constant.ends_with("nan")
                           ? ", and 0 times Inf is NaN"
                           : "");
  }
  const std::string& dtype = graph[result].tensor->dtype;
  const bool is_half = parse_dtype(dtype) == DType::kFloat16;
  if (node.record->kind == RecordKind::kUpdate &&
      range_at(node, "kwargs.eps").high <= (is_half ? kVanishingHalf : 0)) {
    return is_half ? "eps is 0 in float16, so a small gradient is divided by 0"
                   : "eps is 0, so a gradient of 0 is divided by 0";
  }
  if (is_at_a_pole(graph, result.node)) return "its slope is infinite at one of these values";
  if (!node.record->is_gradient) {
    if (const std::string_view error = domain_error(node, made); !error.empty()) {
      return std::string(error);
    }
  }
  const bool grows_fast =
      node.family == Family::kExponential || is_one_of(node, " pow square prod cumprod sinh cosh ");
  const double reach =
      product_of_peaks(node) * (node.forward == kNone ? 1 : product_of_peaks(graph[node.forward]));
  if (!made.has_inf || (!grows_fast && reach < (is_half ? kLargeHalf : kLargeFloat))) return {};
  return fmt::format("an overflow of {}{}", dtype.substr(dtype.rfind('.') + 1),
                     is_half ? ", which ends at 65504" : "");
}

void add_ranges(const Node& node, std::string_view noun, std::vector<std::string>& out) {
  size_t listed = 0;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.is_output || leaf.tensor == nullptr || element_count(leaf.tensor->shape) == 0)
      continue;
    const std::optional<Range> range = range_of(leaf);
    if (!range || listed++ >= kMostOperands) continue;
    std::string name(leaf.tensor->parameter.empty() ? leaf.slot : leaf.tensor->parameter);
    if (node.record->kind == RecordKind::kUpdate && leaf.slot == "input.1") name = "its gradient";
    out.push_back(fmt::format("{}{} from {:.3g} to {:.3g}", noun, name, range->low, range->high));
  }
}

}  // namespace

std::string explain_birth(const Graph& graph, Port result) {
  const Node& node = graph[result.node];
  const Record& record = *node.record;
  const NonFinite made = non_finite_of(*graph[result].tensor);
  std::string doer(node.recorded_subject());
  if (record.is_gradient) doer = "The backward of " + doer;
  if (record.kind == RecordKind::kUpdate) doer = "The update of " + doer;
  const std::string why = reason(graph, result, made);
  std::vector<std::string> ranges;
  if (node.forward != kNone) add_ranges(graph[node.forward], "", ranges);
  add_ranges(node, record.is_gradient ? "gradient " : "", ranges);
  std::string story =
      fmt::format("{} made {}{}{}.", doer, made.text(), why.empty() ? "" : ": ", why);
  if (!ranges.empty()) story += fmt::format(" It was given {}.", fmt::join(ranges, ", "));
  return story;
}

bool is_at_a_pole(const Graph& graph, size_t node) {
  if (graph[node].forward == kNone) return false;
  const Node& forward = graph[graph[node].forward];
  const Range argument = range_at(forward, "input.0");
  if (is_one_of(forward, " acos asin arccos arcsin ")) {
    return argument.low == -1 || argument.high == 1;
  }
  const bool is_root = is_one_of(forward, " sqrt std norm vectornorm cdist hypot ") ||
                       (is_one_of(forward, " pow ipow ") && range_at(forward, "input.1").low < 1);
  return is_root && range_at(forward, "output.0").low == 0;
}

}  // namespace tensorprobe
