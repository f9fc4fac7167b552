#include "tensorprobe/report/page/marks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/nan/non_finite.h"

namespace tensorprobe::page {
namespace {

constexpr double kSurge = 100;
constexpr double kLargestFloat16 = 65504;

// Whether a tensor is memory that nothing has filled, or a view of such.
bool is_unwritten(const Graph& graph, Port port) {
  constexpr int kMostViews = 8;
  if (is_overwritten(graph[port.node], graph[port])) return true;
  for (int views = 0; port && views < kMostViews; ++views) {
    const Node& node = graph[port.node];
    if (const Port producer = node.producers[port.leaf]) {
      port = producer;
    } else if (graph[port].is_output && node.family == Family::kUninitialized) {
      return true;
    } else if (graph[port].is_output && node.family == Family::kMove &&
               float_inputs(node) == std::vector<size_t>{0}) {
      port.leaf = 0;
    } else {
      return false;
    }
  }
  return false;
}

// What is on one side of a record.
struct Values {
  bool has_tensors = false;
  bool has_mask = false;
  bool is_broken = false;
  double norm = 0;

  void add(const Graph& graph, Port port) {
    const TensorInfo& tensor = *graph[port].tensor;
    has_tensors = true;
    if (!has_values(tensor)) return;
    if (std::isfinite(to_double(*tensor.min)) && std::isfinite(to_double(*tensor.max))) {
      norm = std::max(norm, norm_of(tensor));
    } else if (const NonFinite found = non_finite_of(tensor); found && !is_unwritten(graph, port)) {
      (found.is_only_negative ? has_mask : is_broken) = true;
    }
  }
};

std::array<Values, 2> values_of(const Graph& graph, size_t node) {
  std::array<Values, 2> sides;
  for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
    if (graph[port].tensor != nullptr) sides[graph[port].is_output ? 1 : 0].add(graph, port);
  }
  return sides;
}

NanLevel nan_level(const Graph& graph, size_t index) {
  const Node& node = graph[index];
  const auto [in, out] = values_of(graph, index);
  if (out.is_broken) {
    const auto is_broken = [](const Values& side) { return side.is_broken; };
    const bool is_handed_on =
        in.is_broken || node.family == Family::kCollective ||
        node.record->kind == RecordKind::kParameterGradients ||
        (node.forward != kNone && std::ranges::any_of(values_of(graph, node.forward), is_broken));
    return is_handed_on ? NanLevel::kPassed : NanLevel::kBorn;
  }
  if (out.has_mask) return NanLevel::kMask;
  if (in.is_broken) return out.has_tensors ? NanLevel::kAbsorbed : NanLevel::kPassed;
  const bool is_computed = node.family != Family::kMove && node.family != Family::kUninitialized;
  const bool surges = is_computed && !in.has_mask && in.norm > 0 && out.norm > kSurge * in.norm;
  return surges ? NanLevel::kSurge : NanLevel::kNo;
}

// The judge gives no outcome to what lies between a suspect and the place that confirms it.
Status status_at(const StepPair& pair, Port port) {
  const Cell& cell = pair.cell(port);
  const bool has_failed = cell.outcome == Outcome::kUnchecked && cell.is_judged &&
                          !cell.is_flipped && !cell.is_garbage &&
                          cell.measurement.error() > cell.allowed;
  return has_failed && !pair.blamed.empty() ? Status::kDiffers : status_of(cell.outcome);
}

// With a mask in it, only the extreme on the other side is on record.
double largest_magnitude(const TensorInfo& tensor) {
  if (tensor.positions.empty() || !has_values(tensor)) return peak_of(tensor);
  const MaskLimits mask = mask_limits(parse_dtype(tensor.dtype).value_or(DType::kFloat32));
  double largest = rms_of(tensor);
  for (const double extreme : {to_double(*tensor.min), to_double(*tensor.max)}) {
    if (mask.keeps(extreme)) largest = std::max(largest, std::abs(extreme));
  }
  return largest;
}

void mark_errors(const StepPair& pair, size_t node, Mark& mark) {
  const bool has_results = first_result(pair.target[node]) != kNone;
  std::tuple<Outcome, double> worst{Outcome::kUnmatched, -1};
  bool has_unchecked = false;
  for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
    const Cell& cell = pair.cell(port);
    const Leaf& leaf = pair.leaf(port);
    const bool counts = leaf.is_output == has_results || cell.outcome == Outcome::kCause;
    if (leaf.tensor == nullptr || !counts || cell.outcome == Outcome::kUnmatched) continue;
    const Status status = status_at(pair, port);
    has_unchecked = has_unchecked || (status == Status::kUnchecked && !cell.is_garbage);
    if (status != Status::kUnchecked) mark.status = std::max(mark.status, status);
    const double error = judged_error(pair, port);
    const std::tuple weight{cell.outcome, cell.allowed > 0 ? error / cell.allowed : error};
    if (weight <= worst || cell.is_garbage || !cell.measurement.is_known()) continue;
    worst = weight;
    mark.value = error;
    mark.limit = cell.allowed;
  }
  // Beside a result that passes, one without values is no reason to doubt the record.
  if (has_unchecked && std::get<Outcome>(worst) < Outcome::kIgnored)
    mark.status = std::max(mark.status, Status::kUnchecked);
}

void mark_magnitudes(const Graph& graph, size_t node, Mark& mark) {
  const bool has_results = first_result(graph[node]) != kNone;
  bool lacks_values = false;
  for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
    const TensorInfo* tensor = graph[port].tensor;
    if (tensor == nullptr || graph[port].is_output != has_results || rounding_of(*tensor) == 0 ||
        count_of(*tensor) == 0 || is_unwritten(graph, port)) {
      continue;
    }
    lacks_values = lacks_values || !has_values(*tensor);
    const double peak = largest_magnitude(*tensor);
    if (!has_values(*tensor) || peak <= mark.value) continue;
    mark.value = peak;
    mark.limit = parse_dtype(tensor->dtype) == DType::kFloat16 ? kLargestFloat16 : kUnknown;
  }
  if (mark.nan >= NanLevel::kPassed) {
    mark.status = Status::kDiffers;
    mark.value = std::numeric_limits<double>::infinity();
  } else if (lacks_values && std::isnan(mark.value)) {
    mark.status = Status::kUnchecked;
  }
}

}  // namespace

Status status_of(Outcome outcome) {
  using enum Status;
  constexpr std::array kStatuses{kUnmatched, kUnchecked, kIgnored, kPass, kDiffers, kDiffers};
  return kStatuses[static_cast<size_t>(outcome)];
}

double judged_error(const StepPair& pair, Port port) {
  const Node& node = pair.target[port.node];
  const Measurement& measured = pair.cell(port).measurement;
  if (node.record->kind == RecordKind::kUpdate && port.leaf == first_result(node) &&
      measured.mismatch == Mismatch::kNo && pair.update_errors.contains(port.node)) {
    return pair.update_errors.at(port.node);
  }
  return measured.error();
}

Mark mark_of(const Rows& rows, size_t row) {
  Mark mark{.nan = rows.is_golden_only(row) ? NanLevel::kNo : nan_level(rows.target(), row)};
  if (rows.pair() == nullptr) {
    mark_magnitudes(rows.target(), row, mark);
  } else if (rows.is_golden_only(row) || rows.golden(row) == nullptr) {
    mark.status = Status::kUnmatched;
  } else {
    mark_errors(*rows.pair(), row, mark);
  }
  if (mark.status == Status::kPass && rows.target().trace().task == "structure")
    mark.status = Status::kUnchecked;
  return mark;
}

}  // namespace tensorprobe::page
