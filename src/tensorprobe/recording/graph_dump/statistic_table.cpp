#include "tensorprobe/recording/graph_dump/statistic_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe::graph_dump {
namespace {

using Row = std::vector<std::string>;

constexpr size_t kMostProblems = 10;

std::string lowered(std::string_view text) {
  std::string lower(trimmed(text));
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

// "(4,8)", "[4, 8]" or "4x8".
Shape parse_shape(std::string_view text) {
  constexpr std::string_view kBetween = "()[], x";
  const std::string_view whole = text;
  Shape shape;
  while (text.find_first_not_of(kBetween) != std::string_view::npos) {
    text.remove_prefix(text.find_first_not_of(kBetween));
    const std::string_view digits = text.substr(0, text.find_first_of(kBetween));
    const std::optional<int64_t> extent = parse_index(digits);
    if (!extent || shape.size() == kMostAxes) fail("\"{:.40}\" is not a shape", whole);
    shape.push_back(*extent);
    text.remove_prefix(digits.size());
  }
  element_count(shape);  // Refuses an impossible one.
  return shape;
}

// Ascend's graph engine has names of its own.
std::string parse_type(std::string_view text) {
  std::string name = lowered(text);
  if (name.starts_with("dt_")) name.erase(0, 3);
  if (name == "float") name = "float32";
  if (name == "double") name = "float64";
  if (name == "bf16") name = "bfloat16";
  const std::optional<DType> dtype = parse_dtype(name);
  return dtype ? dtype_text(*dtype) : std::string(text);
}

std::optional<Number> parse_figure(std::string_view text) {
  const std::string word = lowered(text);
  if (word.empty() || is_one_of(word, "null none n/a")) return std::nullopt;
  if (word == "true" || word == "false") return int64_t{word == "true" ? 1 : 0};
  const std::optional<Number> number = parse_number(word == "-nan" ? "nan" : word);
  if (!number) fail("\"{:.40}\" is not a number", text);
  return number;
}

int64_t parse_count(std::string_view text, const TensorInfo& info) {
  const double count = to_double(parse_figure(text).value_or(0.0));
  if (!(count >= 0 && count <= std::min(static_cast<double>(element_count(info.shape)), 0x1p48)))
    fail("\"{:.40}\" is not a count of its elements", text);
  return static_cast<int64_t>(count);
}

// The dumper leaves values that are not finite out of the statistics that it works out on the host.
void take_counts(int64_t nans, int64_t negative, int64_t positive, TensorInfo& info) {
  info.nan_count = nans;
  info.inf_count = negative + positive;
  if (negative > 0) info.min = -HUGE_VAL;
  if (positive > 0) info.max = HUGE_VAL;
  const auto is_nan = [](const std::optional<Number>& figure) {
    return figure && std::isnan(to_double(*figure));
  };
  // A device's maximum may pass over a NaN, but its sum of squares does not.
  if (nans > 0 || is_nan(info.norm)) info.max = info.min = info.mean = info.norm = std::nan("");
}

// A tensor as dump.json has it, inside a record.
std::string own_cell(const TensorInfo& info) {
  auto stored = std::make_shared<TensorInfo>(info);
  stored->type = "mindspore.Tensor";
  stored->data_name.clear();
  std::string text = "{\"record\":";
  append_record(text, {.outputs = {Value{Value::Tensor(stored)}}});
  return compact_json(parse_json(text + "}", kOwnKey)["record"]["output"].items().at(0));
}

TensorInfo parse_own_cell(std::string_view text) {
  const Json stored = Json::Object{{"output", Json::Array{parse_json(text, kOwnKey)}}};
  const Record record = RecordDecoder().decode({}, stored);
  const auto* tensor = std::get_if<Value::Tensor>(&record.outputs.at(0).content);
  if (tensor == nullptr) fail("the column {} holds no tensor", kOwnKey);
  TensorInfo info = **tensor;
  info.data_name = info.producer = info.parameter = {};
  return info;
}

}  // namespace

StatisticColumns::StatisticColumns(const Row& titles) {
  for (const std::string& title : titles) titles_.push_back(lowered(title));
  for (const char* needed : {"Op Type", "Op Name", "IO", "Slot"}) {
    if (std::ranges::count(titles_, lowered(needed)) == 0)
      fail("not a table of MindSpore's dumper: its first row has no \"{}\"", needed);
  }
}

std::string_view StatisticColumns::cell(const Row& row, std::string_view title) const {
  const auto column = static_cast<size_t>(std::ranges::find(titles_, title) - titles_.begin());
  return column < std::min(titles_.size(), row.size()) ? trimmed(row[column]) : std::string_view();
}

DumpedTensor StatisticColumns::tensor(const Row& row) const {
  const auto is_filled = [](const std::string& text) { return !trimmed(text).empty(); };
  const auto shared = static_cast<ptrdiff_t>(std::min(row.size(), titles_.size()));
  if (std::any_of(titles_.begin() + shared, titles_.end(), is_filled) ||
      std::any_of(row.begin() + shared, row.end(), is_filled)) {
    fail("it has {} cells, and the first row {}", row.size(), titles_.size());
  }
  const auto whole = [&](std::string_view title) {
    const std::string_view text = cell(row, title);
    const std::optional<int64_t> number = text.empty() ? 0 : parse_index(text);
    if (!number) fail("its {} is \"{:.40}\", which is not a whole number", title, text);
    return *number;
  };
  const std::string side = lowered(cell(row, "io"));
  if (side != "input" && side != "output") fail("\"{:.40}\" is neither input nor output", side);
  if (cell(row, "op type").empty() || cell(row, "op name").empty()) fail("it names no kernel");
  DumpedTensor tensor{std::string(cell(row, "op type")),
                      std::string(cell(row, "op name")),
                      whole("task id"),
                      whole("stream id"),
                      whole("timestamp"),
                      side == "output",
                      whole("slot")};
  TensorInfo& info = tensor.info;
  if (const std::string_view own = cell(row, kOwnKey); !own.empty()) {
    info = parse_own_cell(own);
    return tensor;
  }
  info.dtype = parse_type(cell(row, "data type"));
  info.shape = parse_shape(cell(row, "shape"));
  info.max = parse_figure(cell(row, "max value"));
  info.min = parse_figure(cell(row, "min value"));
  info.mean = parse_figure(cell(row, "avg value"));
  info.norm = parse_figure(cell(row, "l2norm value"));
  info.checksum = cell(row, cell(row, "md5").empty() ? "sha1" : "md5");
  take_counts(parse_count(cell(row, "nan count"), info),
              parse_count(cell(row, "negative inf count"), info),
              parse_count(cell(row, "positive inf count"), info), info);
  return tensor;
}

std::vector<DumpedTensor> read_statistics(const Path& path, std::vector<std::string>& problems) {
  CsvReader reader(path);
  std::optional<StatisticColumns> columns;
  std::vector<DumpedTensor> tensors;
  size_t damaged = 0;
  for (Row row; reader.next(row);) {
    if (std::ranges::all_of(row, [](const std::string& cell) { return trimmed(cell).empty(); }))
      continue;
    try {
      if (columns) {
        tensors.push_back(columns->tensor(row));
      } else {
        columns.emplace(row);
      }
    } catch (const Error& error) {
      if (!columns) fail("{}: {}", path.string(), error.what());
      if (++damaged <= kMostProblems)
        problems.push_back(fmt::format("{}:{}: {}", path.string(), reader.line(), error.what()));
    }
  }
  if (!columns) fail("{}: the file is empty", path.string());
  return tensors;
}

void write_statistics(const Path& path, std::span<const DumpedTensor> tensors) {
  AtomicFile file(path);
  file.write(
      "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,"
      "Min Value,Avg Value,L2Norm Value,tensorprobe\n");
  CsvRows rows;
  for (const DumpedTensor& tensor : tensors) {
    const TensorInfo& info = tensor.info;
    const std::optional<DType> dtype = parse_dtype(info.dtype);
    rows.word(tensor.op);
    rows.word(tensor.kernel);
    for (const int64_t number : {tensor.task, tensor.stream, tensor.time}) rows.number(number);
    rows.word(tensor.is_output ? "output" : "input");
    rows.number(tensor.slot.value_or(0));
    rows.number(static_cast<uint64_t>(element_count(info.shape)) *
                (dtype ? traits(*dtype).size : 0));
    rows.word(lowered(info.dtype));
    rows.word(fmt::format("({})", fmt::join(info.shape, ",")));
    for (const std::optional<Number>& figure : {info.max, info.min, info.mean, info.norm})
      rows.word(figure ? number_text(*figure) : "null");
    rows.word(own_cell(info));
    rows.end_row();
    file.write(rows.bytes());
    rows.clear();
  }
  file.commit();
}

}  // namespace tensorprobe::graph_dump
