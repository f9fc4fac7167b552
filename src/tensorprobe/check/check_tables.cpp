#include "tensorprobe/check/check_tables.h"

#include <algorithm>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/check/metrics.h"

namespace tensorprobe {
namespace {

constexpr auto kResultColumns = std::to_array<std::string_view>(
    {"API name", "Forward Test Success", "Backward Test Success", "Message", "Step", "Rank",
     "Forward Result", "Backward Result", "Evidence", "Error", "Allowed", "Fingerprint"});
enum Column : uint8_t {
  kName,
  kForwardStatus,
  kBackwardStatus,
  kMessage,
  kStep,
  kRank,
  kForwardResult,
  kBackwardResult,
  kEvidence,
  kError,
  kAllowed,
  kFingerprint
};

auto result_columns(const DetailsForm& form) {
  auto columns = kResultColumns;
  if (form.is_mindspores) columns[kName] = "API Name";
  return columns;
}

DType widest(DType dtype) {
  if (traits(dtype).is_exact()) return dtype;
  return traits(dtype).category == DTypeClass::kComplex ? DType::kComplex128 : DType::kFloat64;
}

std::string dtype_text(DType dtype, const DetailsForm& form) {
  std::string name(traits(dtype).name);
  if (!form.is_mindspores) return "torch." + name;
  const bool has_prefix = name.starts_with("bfloat") || name.starts_with("uint");
  for (size_t at = 0; at < (has_prefix ? 2U : 1U); ++at)
    name[at] = static_cast<char>(name[at] - 'a' + 'A');
  return name;
}

void write_metric(CsvRows& row, const Json& value) {
  value.number() != nullptr ? row.number(*value.number()) : row.word(" ");
}

std::string header_of(std::span<const std::string_view> columns) {
  CsvRows row;
  for (const std::string_view column : columns) row.word(column);
  row.end_row();
  return std::string(kByteOrderMark).append(row.bytes());
}

// A table is resumed line by line.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return text;
}

Path details_beside(const Path& result) {
  const std::string name = result.filename().string();
  if (!name.starts_with(kResultPrefix)) {
    fail("{}: not a result table: its name must start with {}", result.string(), kResultPrefix);
  }
  return result.parent_path() / (std::string(kDetailsPrefix) + name.substr(kResultPrefix.size()));
}

// Calls `visit` with each whole row but the header, padded to the columns.
void read_rows(const Path& path, std::span<const std::string_view> columns, size_t least_columns,
               const std::function<void(std::vector<std::string>&)>& visit) {
  bool is_header = true;
  const auto take = [&](std::vector<std::string> cells) {
    if (!std::exchange(is_header, false)) {
      cells.resize(columns.size());
      return visit(cells);
    }
    if (cells.size() < least_columns || cells.size() > columns.size() ||
        !std::equal(cells.begin(), cells.end(), columns.begin())) {
      fail("{}: not a table of check-ops: its columns are others", path.string());
    }
  };
  read_csv(path, take, LastLine::kMayBeTorn);
  if (is_header) fail("{}: not a table of check-ops: it is empty", path.string());
}

void copy_row(const std::vector<std::string>& cells, OutputFile& file) {
  CsvRows row;
  for (const std::string& cell : cells) parse_number(cell) ? row.word(cell) : row.text(cell);
  row.end_row();
  file.write(row.bytes());
}

std::optional<SideOutcome> side_in(const std::vector<std::string>& cells, Column status,
                                   Column result) {
  const std::string& word = cells[status];
  if (word.find_first_not_of(' ') == std::string::npos) return std::nullopt;
  const CheckResult of_msprobe = word == "error"                       ? CheckResult::kInaccurate
                                 : word == "pass" || word == "warning" ? CheckResult::kPassed
                                                                       : CheckResult::kUnchecked;
  SideOutcome side{parse_result(cells[result]).value_or(of_msprobe), cells[kMessage],
                   cells[kEvidence]};
  side.outputs.push_back({.result = side.result,
                          .error = to_double(parse_number(cells[kError]).value_or(0.0)),
                          .allowed = to_double(parse_number(cells[kAllowed]).value_or(0.0))});
  return side;
}

}  // namespace

const DetailsForm& pre_check_form() {
  static const DetailsForm form = [] {
    DetailsForm made{{"API Name", "Bench Dtype", "DEVICE Dtype", "Shape"},
                     [](CsvRows& row, const OutputOutcome& output) {
                       for (const MetricColumn& column : kMetricColumns)
                         write_metric(row, output.metrics[column.key]);
                     }};
    for (const MetricColumn& column : kMetricColumns) made.columns.push_back(column.title);
    made.columns.insert(made.columns.end(),
                        {"Status", "Message", "Step", "Rank", "Error", "Allowed"});
    return made;
  }();
  return form;
}

const DetailsForm& mindspore_form() {
  static const DetailsForm form{
      {"API Name", "Bench Dtype", "Tested Dtype", "Shape", "Cosine", "MaxAbsErr", "MaxRelativeErr",
       "Status", "Message", "Step", "Rank", "Error", "Allowed"},
      [](CsvRows& row, const OutputOutcome& output) {
        for (const char* key : {"cosine", "max_abs", "max_rel"})
          write_metric(row, output.metrics[key]);
      },
      true};
  return form;
}

const DetailsForm& dispatch_form() {
  static const DetailsForm form{
      {"Npu Name", "Bench Dtype", "NPU Dtype", "Shape", "error_balance", "max_abs_diff",
       "max_abs_idx", "max_rel_diff", "max_rel_idx", "eb_thd", "error_thd", "Status", "Message",
       "Step", "Rank", "Error", "Allowed"},
      [](CsvRows& row, const OutputOutcome& output) {
        for (const char* key :
             {"mean_error", "max_abs", "max_abs_index", "max_rel", "max_rel_index"}) {
          write_metric(row, output.metrics[key]);
        }
        row.word(" ");
        row.number(output.allowed);
      }};
  return form;
}

Path newest_result_table(const Path& folder) {
  Path newest;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const Path& path = entry.path();
    if (path.filename().string().starts_with(kResultPrefix) && path.extension() == ".csv") {
      newest = std::max(newest, path);
    }
  }
  if (newest.empty())
    fail("{}: nothing to resume: it has no {}*.csv", folder.string(), kResultPrefix);
  return newest;
}

Path new_result_table(const Path& folder) {
  const std::string stem = std::string(kResultPrefix) + time_for_names();
  Path path = folder / (stem + ".csv");
  for (int copy = 2; path_exists(path); ++copy)
    path = folder / fmt::format("{}_{}.csv", stem, copy);
  return path;
}

CheckTables::CheckTables(const Path& result_table, const DetailsForm& form)
    : form_(form),
      result_path_(result_table),
      details_path_(details_beside(result_table)),
      results_(result_path_),
      details_(details_path_) {
  results_.write(header_of(result_columns(form)));
  details_.write(header_of(form.columns));
  if (path_exists(result_path_)) take_over();
  details_.commit();
  results_.commit();
}

// A call's details are written before its result, so those of a call without one are dropped.
void CheckTables::take_over() {
  read_rows(result_path_, result_columns(form_), kStep, [&](std::vector<std::string>& cells) {
    copy_row(cells, results_);
    earlier_[{cells[kStep], cells[kRank], cells[kName]}] = cells;
  });
  const size_t step = form_.columns.size() - 4;
  read_rows(details_path_, form_.columns, step, [&](std::vector<std::string>& cells) {
    const std::string& name = cells.front();
    const size_t direction = name.rfind('.', name.rfind(".output.") - 1);
    if (earlier_.contains({cells[step], cells[step + 1], name.substr(0, direction)}))
      copy_row(cells, details_);
  });
}

std::optional<CallOutcome> CheckTables::earlier(const CheckedCall& call) const {
  auto found = earlier_.find({std::to_string(call.step), std::to_string(call.rank), call.name});
  if (found == earlier_.end()) found = earlier_.find({"", "", call.name});
  if (found == earlier_.end()) return std::nullopt;
  const std::vector<std::string>& cells = found->second;
  if (!cells[kFingerprint].empty() && cells[kFingerprint] != call.fingerprint) {
    fail("{}: cannot be resumed: its {} is of another recording, or was checked with other options",
         result_path_.string(), call.name);
  }
  CallOutcome outcome{side_in(cells, kForwardStatus, kForwardResult),
                      side_in(cells, kBackwardStatus, kBackwardResult)};
  if (!outcome.forward && !outcome.backward) return std::nullopt;
  return outcome;
}

void CheckTables::add(const CheckedCall& call) {
  const std::array sides{&call.outcome.forward, &call.outcome.backward};
  const std::string name = on_one_line(call.name);
  CsvRows row;
  for (const auto* side : sides) {
    if (!*side) continue;
    for (const OutputOutcome& output : (*side)->outputs) {
      const std::optional<DType> dtype = parse_dtype(output.dtype);
      row.text(fmt::format("{}.{}.output.{}", name, side == sides[0] ? "forward" : "backward",
                           output.index));
      row.text(dtype ? dtype_text(widest(*dtype), form_) : output.dtype);
      row.text(dtype ? dtype_text(*dtype, form_) : output.dtype);
      row.word(output.shape);
      form_.write(row, output);
      row.word(status_word(output.result));
      row.text(on_one_line(output.message));
      row.number(call.step);
      row.number(call.rank);
      row.estimate(output.error);
      row.estimate(output.allowed);
      row.end_row();
    }
  }
  details_.write(row.bytes());
  details_.flush();

  const SideOutcome& decisive = call.decisive();
  const OutputOutcome* worst = is_failure(decisive.result) ? decisive.worst() : nullptr;
  row.clear();
  row.text(name);
  for (const auto* side : sides) row.word(*side ? status_word((*side)->result) : "");
  row.text(on_one_line(decisive.message));
  row.number(call.step);
  row.number(call.rank);
  for (const auto* side : sides) row.word(*side ? result_name((*side)->result) : "");
  row.text(decisive.evidence);
  worst != nullptr ? row.number(worst->error) : row.word("");
  worst != nullptr ? row.number(worst->allowed) : row.word("");
  row.word(call.fingerprint);
  row.end_row();
  results_.write(row.bytes());
  results_.flush();
}

}  // namespace tensorprobe
