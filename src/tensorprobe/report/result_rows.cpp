#include "tensorprobe/report/result_rows.h"

#include <cmath>

#include "tensorprobe/compare/checksums.h"
#include "tensorprobe/report/repeated_cells.h"

namespace tensorprobe {
namespace {

using Mode = TableForm::Mode;

double rounded(double value, double scale) {
  const double scaled = std::round(value * scale);
  return std::abs(scaled) < 0x1p53 ? scaled / scale : value;
}

bool has_same_text(const Number& a, const Number& b) {
  if (std::isnan(to_double(a))) return std::isnan(to_double(b));
  return a == b && std::signbit(to_double(a)) == std::signbit(to_double(b));
}

bool is_narrow_float(const Side& side) {
  const std::optional<DType> dtype = parse_dtype(side.dtype());
  return dtype && traits(*dtype).category == DTypeClass::kFloat && dtype != DType::kFloat64;
}

std::string file_name(const Side& side) {
  const TensorInfo* tensor = side.tensor();
  return tensor == nullptr || tensor->data_name.empty() ? "-1" : tensor->data_name;
}

class RowWriter {
 public:
  RowWriter(const StepPair& pair, TableForm form, const Node& node, CellSink& sink,
            RepeatedCells* repeated)
      : pair_(pair), form_(form), node_(node), sink_(sink), repeated_(repeated) {}

  void write(const Side& target, const Side& golden, const Cell& cell) {
    sink_.begin_row(cell.outcome == Outcome::kCause         ? Highlight::kRed
                    : cell.outcome == Outcome::kConsequence ? Highlight::kYellow
                                                            : Highlight::kPlain);
    for (const Side* side : {&target, &golden}) sink_.text(side->name());
    const auto figures = [&] { write_figures(target, golden, cell); };
    const bool may_repeat = repeated_ != nullptr && form_.mode != Mode::kTensors;
    may_repeat ? repeated_->of_leaves(target, golden, figures) : figures();
    write_outcome(cell.outcome);
    if (!form_.is_debug) write_stack(target);
    if (form_.mode == Mode::kTensors)
      sink_.word(python_list({file_name(target), file_name(golden)}));
    write_own_columns(cell);
    sink_.end_row();
  }

 private:
  void write_figures(const Side& target, const Side& golden, const Cell& cell) {
    for (const Side* side : {&target, &golden}) sink_.text(side->dtype());
    for (const Side* side : {&target, &golden}) sink_.text(side->shape());
    for (const Side* side : {&target, &golden}) sink_.word(side->requires_grad());
    if (form_.mode == Mode::kStatistics) write_statistic_errors(target, golden);
    if (form_.mode == Mode::kTensors) write_tensor_metrics(target, golden, cell.measurement);
    for (const Side* side : {&target, &golden}) {
      form_.mode == Mode::kChecksums ? sink_.text(side->checksum()) : side->write_statistics(sink_);
    }
    sink_.flag(target.requires_grad() == golden.requires_grad());
  }

  void write_stack(const Side& target) {
    const bool is_first = target.leaf == node_.leaves.data();
    const bool is_forward =
        !node_.record->is_gradient && node_.record->kind != RecordKind::kParameterGradients;
    if (!is_first || !is_forward || node_.record->stack < 0) return sink_.word(kAbsent);
    sink_.frames(pair_.target.trace().stacks[static_cast<size_t>(node_.record->stack)]);
  }

  // What stands for both errors where a side has no number.
  static std::string_view without_numbers(const Side& target, const Side& golden, bool both_lack) {
    if (target.leaf == nullptr || golden.leaf == nullptr) return kAbsent;
    if (target.tensor() != nullptr || golden.tensor() != nullptr) return both_lack ? "0" : "Diff";
    const Json& argument = *target.leaf->argument;
    if (argument == *golden.leaf->argument) return "0";
    return argument["type"].text() == "torch.device" ? kAbsent : "Diff";
  }

  void write_statistic_errors(const Side& target, const Side& golden) {
    const auto targets = target.statistics();
    const auto goldens = golden.statistics();
    for (size_t column = 0; column < 8; ++column) {
      const std::optional<Number>& t = targets[column % 4];
      const std::optional<Number>& g = goldens[column % 4];
      if (!t || !g) {
        sink_.word(without_numbers(target, golden, !t && !g));
      } else if (has_same_text(*t, *g)) {
        sink_.word("0");
      } else {
        write_error(to_double(*t), to_double(*g), column >= 4);
      }
    }
  }

  void write_error(double t, double g, bool is_relative) {
    const double difference = t - g;
    if (std::isnan(difference)) return sink_.word("Nan");
    if (!is_relative || std::isinf(difference)) return sink_.number(difference);
    if (g == 0) return sink_.word("inf");
    percentage_.clear();
    append_number(percentage_, std::abs(difference / g) * 100);
    sink_.word(percentage_ += '%');
  }

  void write_tensor_metrics(const Side& target, const Side& golden, const Measurement& measured) {
    const Difference* d = measured.difference.get();
    if (d == nullptr || d->nonfinite_mismatches > 0 || d->count == 0) {
      const bool has_other_shape = d == nullptr && target.tensor() != nullptr &&
                                   golden.tensor() != nullptr &&
                                   target.tensor()->shape != golden.tensor()->shape;
      const std::string_view cell = has_other_shape                ? "shape unmatched"
                                    : d != nullptr && d->count > 0 ? kAbsent
                                                                   : "unsupported";
      for (int column = 0; column < 6; ++column) sink_.word(cell);
      return;
    }
    const auto share = [&](int64_t count) {
      return rounded(static_cast<double>(count) / static_cast<double>(d->count), 1e12);
    };
    const auto unless_single = [&](double value) {
      if (d->count == 1) return sink_.word("unsupported");
      std::isnan(value) ? sink_.word("Nan") : sink_.number(value);
    };
    unless_single(rounded(d->cosine, d->cosine > 0.9999 ? 1e6 : 1e12));
    unless_single(d->distance);
    // msprobe subtracts two single numbers in float32, unless one is wider.
    const bool is_narrow = d->count == 1 && is_narrow_float(target) && is_narrow_float(golden);
    sink_.number(rounded(
        is_narrow ? static_cast<float>(d->max_absolute_error) : d->max_absolute_error, 1e12));
    sink_.number(rounded(d->max_relative_error, 1e12));
    unless_single(share(d->within_one_thousandth));
    unless_single(share(d->within_five_thousandths));
  }

  void write_outcome(Outcome outcome) {
    constexpr std::array<std::array<std::string_view, 2>, 6> kTexts{{
        {"unmatched", R"(["no counterpart in the other run"])"},
        {"unchecked", R"(["no values, or too much noise to tell"])"},
        {"ignored", R"(["differs, but matches --ignore"])"},
        {"pass", "[]"},
        {"warning", R"(["follows from an earlier difference"])"},
        {"error", R"(["the runs part here; see summary.json"])"},
    }};
    for (const std::string_view text : kTexts[static_cast<size_t>(outcome)]) sink_.word(text);
  }

  void write_own_columns(const Cell& cell) {
    const auto place = [&] {
      sink_.number(pair_.step);
      sink_.number(pair_.rank);
      sink_.word(phase_name(node_.record->phase));
      sink_.text(node_.record->module);
      sink_.text(short_location(*node_.source));
    };
    repeated_ != nullptr ? repeated_->of_node(node_, place) : place();
    sink_.word(method_name(cell.measurement.method));
    for (const double error : {cell.measurement.error(), cell.allowed}) {
      cell.measurement.is_known() ? sink_.estimate(error) : sink_.word(kAbsent);
    }
  }

  const StepPair& pair_;
  TableForm form_;
  const Node& node_;
  CellSink& sink_;
  RepeatedCells* repeated_;  // Null unless the sink is its own.
  std::string percentage_;
};

void write_record(const StepPair& pair, TableForm form, size_t record, CellSink& sink,
                  RepeatedCells* repeated) {
  if (record < pair.target.size()) {
    const Node& node = pair.target[record];
    RowWriter writer(pair, form, node, sink, repeated);
    for (Port port{record, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Port other = pair.golden_port(port);
      const Side golden = other ? Side{&pair.golden[other.node], &pair.golden[other]} : Side{};
      writer.write({&node, &pair.leaf(port)}, golden, pair.cell(port));
    }
  } else if (const size_t index = record - pair.target.size();
             pair.alignment.target_of[index] == kNone) {
    const Node& node = pair.golden[index];
    RowWriter writer(pair, form, node, sink, repeated);
    for (const Leaf& leaf : node.leaves) writer.write({}, {&node, &leaf}, {});
  }
}

}  // namespace

TableForm TableForm::of(const StepPair& pair) {
  const Trace& target = pair.target.trace();
  TableForm form{.is_debug = target.level == "debug"};
  if (target.task == "tensor" && pair.golden.trace().task == "tensor") {
    form.mode = Mode::kTensors;
  } else if (has_checksums(pair.target) && has_checksums(pair.golden)) {
    form.mode = Mode::kChecksums;
  }
  return form;
}

std::vector<std::string> TableForm::columns() const {
  std::vector<std::string> names;
  const auto add = [&](bool is_there, std::initializer_list<const char*> more) {
    if (is_there) names.insert(names.end(), more.begin(), more.end());
  };
  add(true, {"NPU Name", "Bench Name", "NPU Dtype", "Bench Dtype", "NPU Tensor Shape",
             "Bench Tensor Shape", "NPU Requires_grad", "Bench Requires_grad"});
  add(mode == Mode::kStatistics,
      {"Max diff", "Min diff", "Mean diff", "L2norm diff", "MaxRelativeErr", "MinRelativeErr",
       "MeanRelativeErr", "NormRelativeErr"});
  add(mode == Mode::kTensors, {"Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr",
                               "One Thousandth Err Ratio", "Five Thousandths Err Ratio"});
  add(mode == Mode::kChecksums, {"NPU MD5", "BENCH MD5"});
  add(mode != Mode::kChecksums, {"NPU max", "NPU min", "NPU mean", "NPU l2norm", "Bench max",
                                 "Bench min", "Bench mean", "Bench l2norm"});
  add(true, {"Requires_grad Consistent", "Result", "Err_message"});
  add(!is_debug, {"NPU_Stack_Info"});
  add(mode == Mode::kTensors, {"Data_name"});
  add(true,
      {"Step", "Rank", "Phase", "Module", "Source", "Evidence", "Relative Error", "Allowed Error"});
  return names;
}

size_t record_count(const StepPair& pair) { return pair.target.size() + pair.golden.size(); }

void write_rows(const StepPair& pair, TableForm form, size_t record, CellSink& sink) {
  write_record(pair, form, record, sink, nullptr);
}

void write_rows(const StepPair& pair, TableForm form, size_t record, RepeatedCells& csv) {
  write_record(pair, form, record, csv.rows(), &csv);
}

int64_t row_count(const StepPair& pair) {
  int64_t count = 0;
  for (const Node& node : pair.target.nodes()) count += std::ssize(node.leaves);
  for (size_t index = 0; index < pair.golden.size(); ++index) {
    if (pair.alignment.target_of[index] == kNone) count += std::ssize(pair.golden[index].leaves);
  }
  return count;
}

}  // namespace tensorprobe
