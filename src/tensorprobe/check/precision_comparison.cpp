#include "tensorprobe/check/precision_comparison.h"

#include <algorithm>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/check/call_request.h"
#include "tensorprobe/check/metrics.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe {
namespace {

struct DetailsRow {
  std::string name;
  std::pair<int64_t, int64_t> place;  // Step and rank.
  std::string dtype;
  std::string shape;
  std::string status;
  std::string message;
  Figures figures;
};

struct Column {
  std::string_view key;
  std::string_view value_title;
  std::string_view verdict_title;  // Empty if it has no such column.
};

constexpr auto kColumns = std::to_array<Column>({
    {"small_rate", "小值域错误比值", "小值域判定结果"},
    {"rmse", "均方根误差比值", "均方根误差判定结果"},
    {"max_rel", "相对误差最大值比值", "相对误差最大值判定结果"},
    {"mean_rel", "相对误差平均值比值", "相对误差平均值判定结果"},
    {"balance", "误差均衡性比值", "误差均衡性判定结果"},
    {"non_finite_rate", "inf/nan错误率", "inf/nan判定结果"},
    {"rel_rate", "相对误差错误率", "相对误差判定结果"},
    {"abs_rate", "绝对误差错误率", "绝对误差判定结果"},
    {"mismatch_rate", "二进制一致错误率", "二进制一致错误率判定结果"},
    {"mean_ulp", "ULP误差平均值", ""},
    {"ulp_rate", "ULP误差大于阈值占比", ""},
    {"ulp_ratio", "ULP误差大于阈值占比比值", "ULP误差判定结果"},
    {"within_1000th", "双千指标", "双千指标判定结果"},
});

std::vector<DetailsRow> read_details(const Path& path) {
  std::vector<std::string> header;
  std::vector<DetailsRow> rows;
  read_csv(path, [&](const std::vector<std::string>& cells) {
    if (header.empty()) {
      for (const std::string& cell : cells) header.emplace_back(trimmed(cell));
      for (const std::string_view title : {"API Name", "DEVICE Dtype", "二进制一致错误率"}) {
        if (std::ranges::count(header, title) > 0) continue;
        fail(R"({}: not an accuracy_checking_details table: it has no column "{}")", path.string(),
             title);
      }
      return;
    }
    const auto cell = [&](std::string_view title) {
      const auto at = static_cast<size_t>(std::ranges::find(header, title) - header.begin());
      return std::string(at < std::min(cells.size(), header.size()) ? trimmed(cells[at]) : "");
    };
    if (cell("API Name").empty()) return;
    DetailsRow& row = rows.emplace_back(
        DetailsRow{cell("API Name"),
                   {parse_index(cell("Step")).value_or(0), parse_index(cell("Rank")).value_or(0)},
                   cell("DEVICE Dtype"),
                   cell("Shape"),
                   cell("Status"),
                   cell("Message")});
    for (const MetricColumn& column : kMetricColumns) {
      if (const auto figure = parse_number(cell(column.title)))
        row.figures[column.key] = to_double(*figure);
    }
  });
  if (rows.empty()) fail("{}: it has no rows", path.string());
  return rows;
}

bool has_one_place(const std::vector<DetailsRow>& rows) {
  return std::ranges::all_of(rows,
                             [&](const DetailsRow& row) { return row.place == rows[0].place; });
}

StandardVerdict judge_row(const Record& call, const DetailsRow& row, const DetailsRow* golden,
                          Edition edition) {
  using enum CheckResult;
  if (row.figures.empty() && row.status == "error")
    return {.result = kCrash, .message = row.message};
  const std::optional<DType> dtype =
      row.dtype.starts_with("<class") ? DType::kInt64 : parse_dtype(row.dtype);
  if (row.figures.empty() || !dtype) return {.result = kLeftOut, .message = "It has no figures."};
  if (*dtype == DType::kFloat64 || traits(*dtype).category == DTypeClass::kComplex) {
    return {.result = kLeftOut, .message = "No standard applies to " + row.dtype + "."};
  }
  if (golden == nullptr)
    return {.result = kUnchecked, .message = "The other table has no such row."};
  if (golden->dtype != row.dtype || golden->shape != row.shape) {
    return {.result = kUnchecked,
            .message = fmt::format("It is {} {}, and {} {} in the other table.", row.dtype,
                                   row.shape, golden->dtype, golden->shape)};
  }
  return judge_by_standard(bare_name(call), *dtype, row.figures, golden->figures, edition);
}

void write_details_header(CsvRows& table) {
  table.word("API Name");
  for (const Column& column : kColumns) {
    table.word(column.value_title);
    if (!column.verdict_title.empty()) table.word(column.verdict_title);
  }
  for (const char* title : {"比对结果", "比对算法", "Message", "Step", "Rank"}) table.word(title);
  table.end_row();
}

void write_details(CsvRows& table, const DetailsRow& row, const StandardVerdict& verdict) {
  table.text(row.name);
  for (const Column& column : kColumns) {
    const auto check = std::ranges::find(verdict.checks, column.key, &StandardCheck::key);
    const bool is_there = check != verdict.checks.end();
    is_there ? table.number(check->value) : table.word(" ");
    if (column.verdict_title.empty()) continue;
    table.word(!is_there ? " " : check->passes.value_or(check->value <= 2) ? "pass" : "error");
  }
  table.word(status_word(verdict.result));
  table.word(verdict.checks.empty() ? " " : standard_label(verdict.standard));
  table.text(verdict.message);
  table.number(row.place.first);
  table.number(row.place.second);
  table.end_row();
}

void write_results(CsvRows& table, const std::vector<CheckedCall>& calls) {
  for (const char* title :
       {"API name", "Forward Test Success", "Backward Test Success", "Message", "Step", "Rank"}) {
    table.word(title);
  }
  table.end_row();
  for (const CheckedCall& call : calls) {
    table.text(call.name);
    for (const auto* side : {&call.outcome.forward, &call.outcome.backward}) {
      table.word(*side ? status_word((*side)->result) : "");
    }
    table.text(call.decisive().message);
    table.number(call.step);
    table.number(call.rank);
    table.end_row();
  }
}

// A failure outranks what could not be checked, and that a pass.
void worsen(std::optional<SideOutcome>& side, const StandardVerdict& verdict) {
  const auto weight = [](CheckResult result) {
    return is_failure(result)                  ? 3
           : result == CheckResult::kUnchecked ? 2
           : result == CheckResult::kPassed    ? 1
                                               : 0;
  };
  if (!side || weight(verdict.result) > weight(side->result))
    side = {verdict.result, verdict.message};
}

}  // namespace

PrecisionComparison compare_precision(const Path& target, const Path& golden, Edition edition,
                                      const Path& output) {
  using Key = std::pair<std::pair<int64_t, int64_t>, std::string>;
  const std::vector<DetailsRow> targets = read_details(target);
  const std::vector<DetailsRow> goldens = read_details(golden);
  const bool joins_by_name = has_one_place(targets) && has_one_place(goldens);
  std::map<Key, const DetailsRow*> by_key;
  for (const DetailsRow& row : goldens) {
    if (by_key.emplace(Key{joins_by_name ? targets[0].place : row.place, row.name}, &row).second)
      continue;
    fail("{}: it has two rows for {}", golden.string(), row.name);
  }

  CsvRows details;
  write_details_header(details);
  std::vector<CheckedCall> calls;
  std::map<Key, size_t> call_by_key;
  for (const DetailsRow& row : targets) {
    const Record record{.name = row.name.substr(0, row.name.rfind(".output."))};
    const auto other = by_key.find({row.place, row.name});
    const StandardVerdict verdict =
        judge_row(record, row, other == by_key.end() ? nullptr : other->second, edition);
    write_details(details, row, verdict);
    const ParsedName parsed = parse_name(record.name);
    const bool has_direction = parsed.subject != record.name;
    const std::string name =
        has_direction ? record.name.substr(0, record.name.rfind('.')) : record.name;
    const auto [call, is_new] = call_by_key.try_emplace({row.place, name}, calls.size());
    if (is_new)
      calls.push_back({row.place.first, row.place.second, name, std::string(parsed.subject)});
    CallOutcome& outcome = calls[call->second].outcome;
    worsen(parsed.is_gradient ? outcome.backward : outcome.forward, verdict);
  }
  CsvRows results;
  write_results(results, calls);

  PrecisionComparison comparison;
  for (const CheckedCall& call : calls) comparison.tally.add(call);
  make_folders(output);
  const std::string time = time_for_names();
  for (const auto& [kind, table] :
       {std::pair("result", &results), std::pair("details", &details)}) {
    comparison.files.push_back(output / fmt::format("api_precision_compare_{}_{}.csv", kind, time));
    write_file(comparison.files.back(), std::string(kByteOrderMark).append(table->bytes()));
  }
  return comparison;
}

}  // namespace tensorprobe
