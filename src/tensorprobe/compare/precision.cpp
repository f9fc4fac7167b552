#include "tensorprobe/compare/precision.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/expectation.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/recording/compiled_names.h"

namespace tensorprobe {
namespace {

constexpr double kTf32Rounding = 2.1e-4;
// A dtype that at least this share of the modules have is there on purpose.
constexpr double kLeastShareOfModules = 0.25;

// Whatever the size of the values.
double dtype_rounding(std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  return dtype ? typical_rounding(*dtype, 1) : 0;
}

double autocast_rounding(const Record& record) {
  const std::string_view autocast = record.autocast;
  return autocast.empty() ? 0 : dtype_rounding(autocast.substr(autocast.rfind(':') + 1));
}

struct Usage {
  std::vector<double> by_module;  // The coarsest rounding in each.
  double coarsest = 0;
  double declared = 0;  // By the autocast that the model is called in, or by its inputs.

  explicit Usage(const Graph& graph) : by_module(graph.modules().size()) {
    for (const Node& node : graph.nodes()) {
      const Record& record = *node.record;
      double& rounding = by_module[node.module];
      for (const Leaf& leaf : node.leaves) {
        if (leaf.tensor != nullptr)
          rounding = std::max(rounding, dtype_rounding(leaf.tensor->dtype));
      }
      coarsest = std::max(coarsest, rounding);
      if (record.kind == RecordKind::kInputs) declared = std::max(declared, rounding);
      if (record.module.empty()) declared = std::max(declared, autocast_rounding(record));
    }
    coarsest = std::max(coarsest, declared);
  }

  // The coarsest rounding that it has on purpose, beside a run that has `other`.
  double intended(double other) const {
    const auto coarser = std::ranges::count_if(
        by_module, [&](double rounding) { return rounding > std::max(other, declared); });
    const bool is_common = static_cast<double>(coarser) >=
                           kLeastShareOfModules * static_cast<double>(by_module.size());
    return is_common ? coarsest : std::max(std::min(coarsest, other), declared);
  }
};

bool uses_tf32(const Trace& trace, const Node& node, const TensorInfo& result) {
  if (!multiplies_matrices(node.family) || !result.device.starts_with("cuda")) return false;
  const bool is_convolution = plain_name(node.subject).starts_with("conv");
  return trace.settings[is_convolution ? "cuda_tf32_convolution" : "cuda_tf32_matmul"].is_true();
}

// A composite operator, such as a recurrent cell, may take and return float32 and still multiply
// its matrices in autocast's dtype.
bool may_hide_products(const Node& node) {
  const auto is_weight_matrix = [&](const Leaf& leaf) {
    return !parameter_name(node, leaf).empty() && leaf.tensor->shape.size() > 1;
  };
  return node.family == Family::kUnknown &&
         (node.record->kind == RecordKind::kModule || names_compiled_code(node.subject) ||
          node.subject.starts_with("Function.") ||
          std::ranges::any_of(node.leaves, is_weight_matrix));
}

// The coarsest dtype that a call computes in, applied to values of this size.
double computed_rounding(const Node& node, double rms) {
  const bool has_own_dtype = multiplies_matrices(node.family) || node.family == Family::kUnknown;
  double rounding = may_hide_products(node) ? autocast_rounding(*node.record) : 0;
  for (const Leaf& leaf : node.leaves) {
    if (leaf.tensor == nullptr || (!leaf.is_output && !has_own_dtype)) continue;
    const std::optional<DType> dtype = parse_dtype(leaf.tensor->dtype);
    if (dtype) rounding = std::max(rounding, typical_rounding(*dtype, rms));
  }
  return rounding;
}

}  // namespace

Precision::Precision(const StepPair& pair) {
  const Usage target(pair.target);
  const Usage golden(pair.golden);
  coarsest_ = std::max(target.intended(golden.coarsest), golden.intended(target.coarsest));
  has_stray_ = coarsest_ > 0 && coarsest_ < std::max(target.coarsest, golden.coarsest);

  int64_t gradients = 0;
  int64_t lost = 0;
  for (size_t node = 0; node < pair.target.size(); ++node) {
    const Port port{node, first_result(pair.target[node])};
    if (!pair.target[node].record->is_gradient || port.leaf == kNone) continue;
    ++gradients;
    has_float16_ = has_float16_ || pair.uses_float16(node);
    lost += underflows(pair, port) ? 1 : 0;
  }
  is_underflowing_ = 2 * lost > gradients;
}

bool Precision::may_lose_small_values(const TensorInfo& gradient) const {
  // The further out its outliers are, the further below the root mean square its ordinary values.
  constexpr double kLeastSafeValue = 1e-6;
  constexpr double kMostPeakedness = 4;
  const double peakedness = Operand{&gradient, 0, {}}.peakedness();
  return has_float16_ && (peakedness > kMostPeakedness ||
                          rms_of(gradient) < kLeastSafeValue * std::pow(peakedness, 3));
}

bool underflows(const StepPair& pair, Port tensor) {
  constexpr double kFewDigits = 3e-7;
  const double size = pair.cell(tensor).measurement.size;
  return size > 0 && size < kFewDigits * std::sqrt(count_of(*pair.leaf(tensor).tensor)) &&
         pair.uses_float16(tensor.node);
}

double Precision::limited(const Node& node, double rounding) const {
  return has_stray_ && !node.is_outside_modules() ? std::min(rounding, coarsest_) : rounding;
}

double Precision::of_tensor(const Graph& graph, Port tensor) const {
  return limited(graph[tensor.node], typical_rounding(*graph[tensor].tensor));
}

double Precision::of_result(const Graph& graph, Port result) const {
  const Node& node = graph[result.node];
  const TensorInfo& tensor = *graph[result].tensor;
  double rounding = typical_rounding(tensor);
  if (rounding == 0) return 0;
  if (node.family != Family::kMove && node.family != Family::kSum) {
    const Node& forward = node.forward == kNone ? node : graph[node.forward];
    rounding = std::max(rounding, computed_rounding(forward, rms_of(tensor)));
  }
  rounding = limited(node, rounding);
  return uses_tf32(graph.trace(), node, tensor) ? std::max(rounding, kTf32Rounding) : rounding;
}

std::string Precision::stray_dtype(const Node& node) const {
  for (const Leaf& leaf : node.leaves) {
    if (has_stray_ && leaf.tensor != nullptr && dtype_rounding(leaf.tensor->dtype) > coarsest_) {
      return leaf.tensor->dtype;
    }
  }
  return {};
}

}  // namespace tensorprobe
