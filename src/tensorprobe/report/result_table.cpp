#include "tensorprobe/report/result_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tensorprobe/report/csv.h"

namespace tensorprobe {
namespace {

using Mode = ResultTable::Mode;

constexpr std::string_view kAbsent = "N/A";
constexpr std::string_view kLeadingColumns =
    "NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape,"
    "NPU Requires_grad,Bench Requires_grad,";
constexpr std::array<std::string_view, 3> kMetricColumns{
    "Max diff,Min diff,Mean diff,L2norm diff,MaxRelativeErr,MinRelativeErr,MeanRelativeErr,"
    "NormRelativeErr,",
    "NPU MD5,BENCH MD5,",
    "Cosine,EucDist,MaxAbsErr,MaxRelativeErr,One Thousandth Err Ratio,Five Thousandths Err Ratio,"};
constexpr std::string_view kStatisticColumns =
    "NPU max,NPU min,NPU mean,NPU l2norm,Bench max,Bench min,Bench mean,Bench l2norm,";
constexpr std::string_view kTrailingColumns =
    "Requires_grad Consistent,Result,Err_message,NPU_Stack_Info,";
constexpr std::string_view kOwnColumns =
    "Step,Rank,Phase,Module,Source,Evidence,Relative Error,Allowed Error\n";

// A leaf of one run, or the lack of one.
struct Side {
  const Node* node = nullptr;
  const Leaf* leaf = nullptr;

  const TensorInfo* tensor() const { return leaf != nullptr ? leaf->tensor : nullptr; }

  // An argument that is a number stands for all four.
  std::array<std::optional<Number>, 4> statistics() const {
    if (const TensorInfo* info = tensor()) return {info->max, info->min, info->mean, info->norm};
    const Number* number = leaf != nullptr ? (*leaf->argument)["value"].number() : nullptr;
    if (number == nullptr) return {};
    return {*number, *number, *number, *number};
  }

  std::string name() const {
    if (leaf == nullptr) return std::string(kAbsent);
    // msprobe names a keyword argument as an input, unless it has a file.
    const bool has_file = tensor() != nullptr && !tensor()->data_name.empty();
    const bool is_renamed = !has_file && leaf->slot.starts_with("kwargs.");
    return node->record->name + "." + (is_renamed ? "input" + leaf->slot.substr(6) : leaf->slot);
  }

  std::string dtype() const {
    if (tensor() != nullptr) return tensor()->dtype;
    if (leaf == nullptr || leaf->argument->is_null()) return std::string(kAbsent);
    return fmt::format("<class '{}'>", (*leaf->argument)["type"].text());
  }

  std::string shape() const {
    if (tensor() != nullptr) return shape_text(tensor()->shape);
    return std::string(leaf == nullptr || leaf->argument->is_null() ? kAbsent : "[]");
  }

  std::string_view requires_grad() const {
    const std::optional<bool> flag = tensor() != nullptr ? tensor()->requires_grad : std::nullopt;
    return !flag ? kAbsent : *flag ? "True" : "False";
  }
};

std::string rounded(double value, double scale) {
  const double scaled = std::round(value * scale);
  return number_text(std::abs(scaled) < 0x1p53 ? scaled / scale : value);
}

// Python's repr() of a list of strings.
std::string python_list(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) {
    text += text.size() > 1 ? ", '" : "'";
    for (const char letter : item) {
      if (letter == '\\' || letter == '\'' || letter == '\n') text += '\\';
      text += letter == '\n' ? 'n' : letter;
    }
    text += '\'';
  }
  return text + "]";
}

class RowWriter {
 public:
  RowWriter(const StepPair& pair, Mode mode) : pair_(pair), mode_(mode) {}

  std::string row(const Side& target, const Side& golden, const Cell& cell) {
    for (const Side* side : {&target, &golden}) row_.add_text(side->name());
    for (const Side* side : {&target, &golden}) row_.add_text(side->dtype());
    for (const Side* side : {&target, &golden}) row_.add(side->shape());
    for (const Side* side : {&target, &golden}) row_.add(side->requires_grad());
    if (mode_ == Mode::kStatistics) add_statistic_errors(target, golden);
    if (mode_ == Mode::kTensors) add_tensor_metrics(cell.measurement);
    for (const Side* side : {&target, &golden}) {
      mode_ == Mode::kChecksums ? add_checksum(*side) : add_statistics(*side);
    }
    row_.add(target.requires_grad() == golden.requires_grad() ? "True" : "False");
    add_outcome(cell.outcome);
    const bool is_first = target.leaf != nullptr && target.leaf == target.node->leaves.data();
    const int stack =
        is_first && !target.node->record->is_gradient ? target.node->record->stack : -1;
    row_.add(stack < 0 ? kAbsent
                       : python_list(pair_.target.trace().stacks[static_cast<size_t>(stack)]));
    if (mode_ == Mode::kTensors) row_.add(python_list({file_name(target), file_name(golden)}));
    add_own_columns(target.leaf != nullptr ? *target.node : *golden.node, cell);
    return row_.take();
  }

 private:
  static std::string file_name(const Side& side) {
    return side.tensor() == nullptr || side.tensor()->data_name.empty() ? "-1"
                                                                        : side.tensor()->data_name;
  }

  void add_checksum(const Side& side) {
    const bool has_one = side.tensor() != nullptr && !side.tensor()->checksum.empty();
    row_.add_text(has_one ? side.tensor()->checksum : kAbsent);
  }

  void add_statistics(const Side& side) {
    for (const std::optional<Number>& value : side.statistics()) {
      if (value) {
        row_.add(number_text(*value));
      } else if (side.leaf == nullptr || side.tensor() != nullptr) {
        row_.add(side.leaf == nullptr ? kAbsent : "None");
      } else {
        const Json& argument = *side.leaf->argument;
        const std::string* text = argument["value"].string();
        row_.add_text(text != nullptr ? *text : argument_text(argument));
      }
    }
  }

  void add_statistic_errors(const Side& target, const Side& golden) {
    const auto targets = target.statistics();
    const auto goldens = golden.statistics();
    const bool is_matched = target.leaf != nullptr && golden.leaf != nullptr;
    const bool are_same_arguments = is_matched && target.tensor() == nullptr &&
                                    golden.tensor() == nullptr &&
                                    *target.leaf->argument == *golden.leaf->argument;
    std::array<std::string, 8> cells;
    for (size_t at = 0; at < 4; ++at) {
      const std::optional<Number>& t = targets[at];
      const std::optional<Number>& g = goldens[at];
      std::string& absolute = cells[at];
      std::string& relative = cells[at + 4];
      if (!t || !g) {
        const bool both_none = target.tensor() != nullptr && golden.tensor() != nullptr && !t && !g;
        absolute = relative = !is_matched                       ? kAbsent
                              : both_none || are_same_arguments ? "0"
                                                                : "Diff";
        continue;
      }
      const double difference = to_double(*t) - to_double(*g);
      if (number_text(*t) == number_text(*g)) {
        absolute = relative = "0";
      } else if (!std::isfinite(difference)) {
        absolute = relative = std::isnan(difference) ? "Nan" : number_text(difference);
      } else {
        absolute = number_text(difference);
        relative = to_double(*g) == 0
                       ? "inf"
                       : number_text(std::abs(difference / to_double(*g)) * 100) + "%";
      }
    }
    for (const std::string& cell : cells) row_.add(cell);
  }

  void add_tensor_metrics(const Measurement& measured) {
    const Difference* d = measured.difference.get();
    if (d == nullptr || d->nonfinite_mismatches > 0) {
      const bool has_other_shape = measured.mismatch == Mismatch::kShape;
      for (int column = 0; column < 6; ++column) {
        row_.add(d != nullptr ? kAbsent : has_other_shape ? "shape unmatched" : "unsupported");
      }
      return;
    }
    const auto share = [&](int64_t count) {
      return rounded(static_cast<double>(count) / static_cast<double>(d->count), 1e12);
    };
    const auto add_unless_single = [&](const std::string& cell) {
      row_.add(d->count == 1 ? "unsupported" : cell);
    };
    add_unless_single(std::isnan(d->cosine) ? "Nan"
                                            : rounded(d->cosine, d->cosine > 0.9999 ? 1e6 : 1e12));
    add_unless_single(number_text(d->distance));
    row_.add(rounded(d->max_absolute_error, 1e12));
    row_.add(rounded(d->max_relative_error, 1e12));
    add_unless_single(share(d->within_one_thousandth));
    add_unless_single(share(d->within_five_thousandths));
  }

  void add_outcome(Outcome outcome) {
    constexpr std::array<std::array<std::string_view, 2>, 6> kTexts{{
        {"unmatched", R"(["no counterpart in the other run"])"},
        {"unchecked", R"(["no values, or too much noise to tell"])"},
        {"ignored", R"(["differs, but matches --ignore"])"},
        {"pass", "[]"},
        {"warning", R"(["follows from an earlier difference"])"},
        {"error", R"(["the runs part here; see summary.json"])"},
    }};
    for (const std::string_view text : kTexts[static_cast<size_t>(outcome)]) row_.add(text);
  }

  void add_own_columns(const Node& node, const Cell& cell) {
    row_.add(std::to_string(pair_.step));
    row_.add(std::to_string(pair_.rank));
    row_.add(phase_name(node.record->phase));
    row_.add_text(node.record->module);
    row_.add_text(short_location(*node.source));
    row_.add(method_name(cell.measurement.method));
    const bool is_known = cell.measurement.is_known();
    row_.add(is_known ? fmt::format("{:.3g}", cell.measurement.error()) : kAbsent);
    row_.add(is_known ? fmt::format("{:.3g}", cell.allowed) : kAbsent);
  }

  const StepPair& pair_;
  Mode mode_;
  CsvRow row_;
};

bool has_checksums(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return std::ranges::any_of(node.leaves, [](const Leaf& leaf) {
      return leaf.tensor != nullptr && !leaf.tensor->checksum.empty();
    });
  });
}

Mode mode_of(const StepPair& pair) {
  if (pair.target.trace().task == "tensor" && pair.golden.trace().task == "tensor") {
    return Mode::kTensors;
  }
  return has_checksums(pair.target) && has_checksums(pair.golden) ? Mode::kChecksums
                                                                  : Mode::kStatistics;
}

}  // namespace

void ResultTable::write_header(Mode mode) {
  mode_ = mode;
  file_.write(fmt::format("{}{}{}{}{}{}", kLeadingColumns,
                          kMetricColumns[static_cast<size_t>(mode)],
                          mode == Mode::kChecksums ? "" : kStatisticColumns, kTrailingColumns,
                          mode == Mode::kTensors ? "Data_name," : "", kOwnColumns));
}

void ResultTable::add(const StepPair& pair) {
  const Mode mode = mode_ ? *mode_ : mode_of(pair);
  if (!mode_) write_header(mode);
  RowWriter writer(pair, mode);
  for (size_t index = 0; index < pair.target.size(); ++index) {
    for (Port port{index, 0}; port.leaf < pair.cells[index].size(); ++port.leaf) {
      file_.write(writer.row({&pair.target[index], &pair.leaf(port)},
                             {pair.golden_node(index), pair.golden_leaf(port)}, pair.cell(port)));
    }
  }
  for (size_t index = 0; index < pair.golden.size(); ++index) {
    if (pair.alignment.target_of[index] != kNone) continue;
    const Node& node = pair.golden[index];
    for (const Leaf& leaf : node.leaves) file_.write(writer.row({}, {&node, &leaf}, {}));
  }
}

void ResultTable::commit() {
  if (!mode_) write_header(Mode::kStatistics);
  file_.commit();
}

}  // namespace tensorprobe
