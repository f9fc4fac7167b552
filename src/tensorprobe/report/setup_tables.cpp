#include "tensorprobe/report/setup_tables.h"

#include <fmt/format.h>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/names.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/table/workbook.h"

namespace tensorprobe {
namespace {

using namespace setup;

struct Sheet {
  const char* name;
  std::string_view columns;  // Commas separate them.
};

constexpr Sheet kSheets[] = {
    {"env", "bench_env_name,cmp_env_name,bench_value,cmp_value,level,rank"},
    {"pip", "package,bench version,cmp version,level,rank"},
    {"hyperparameters",
     "file_name,bench_para,cmp_para,bench_value,cmp_value,matched_with,level,bench_source,"
     "cmp_source"},
    {"switches", "name,bench_value,cmp_value,level,rank"},
    {"weights",
     "step,rank,weight_name,equal,max_relative_diff,min_relative_diff,mean_relative_diff,"
     "norm_relative_diff,bench_value,cmp_value,level"},
    {"dataset",
     "step,rank,tag,equal,max_relative_diff,min_relative_diff,mean_relative_diff,"
     "norm_relative_diff,bench_value,cmp_value,level"},
    {"random",
     "op,rank,bench_stack,cmp_stack,bench_count,cmp_count,check_result,bench_value,cmp_value"},
    {"generators", "name,bench_value,cmp_value,level,rank"},
};

constexpr std::array<std::string_view, 3> kLevels{"pass", "warning", "error"};

Highlight level_of(const Row& row) {
  if (!row.matters()) return Highlight::kPlain;
  const bool is_sure = row.outcome == Outcome::kDiffers && row.effect != Effect::kPossible;
  return is_sure ? Highlight::kRed : Highlight::kYellow;
}

std::string_view word_of(Highlight level) { return kLevels[static_cast<size_t>(level)]; }

void write_side(CellSink& out, std::string_view what, const std::optional<Entry>& side,
                int64_t calls) {
  if (what == "count") return out.number(calls);
  if (!side) return out.word("");
  out.text(is_one_of(what, "value version")  ? side->value
           : is_one_of(what, "source stack") ? side->source
                                             : side->name);
}

void write_cell(CellSink& out, std::string_view column, const Row& row) {
  if (column.starts_with("bench"))
    return write_side(out, column.substr(6), row.golden, row.calls[1]);
  if (column.starts_with("cmp")) return write_side(out, column.substr(4), row.target, row.calls[0]);
  if (column.ends_with("_diff")) {
    constexpr std::array<std::string_view, 4> kFigures{"max", "min", "mean", "norm"};
    const auto* figure = std::ranges::find(kFigures, column.substr(0, column.find('_')));
    const double gap = row.gaps[static_cast<size_t>(figure - kFigures.begin())];
    return std::isnan(gap) ? out.word("") : out.number(gap);
  }
  if (column == "rank") {
    return row.ranks.size() == 1 ? out.number(row.ranks.front())
                                 : out.word(fmt::format("{}", fmt::join(row.ranks, " ")));
  }
  if (column == "step") return out.number(row.step);
  if (column == "equal") return out.flag(row.outcome == Outcome::kSame);
  if (column == "file_name")
    return out.word(row.item == Item::kMegatron ? "hyperparameters_dynamic"
                                                : "hyperparameters_static");
  if (column == "matched_with") return out.word(row.matched_by);
  if (is_one_of(column, "level check_result")) return out.word(word_of(level_of(row)));
  out.text(row.either().name);
}

void write_judgement(CellSink& out, const Row& row) {
  const bool is_same = row.outcome == Outcome::kSame;
  out.word(is_same                              ? ""
           : row.outcome == Outcome::kUnchecked ? "unchecked"
                                                : effect_name(row.effect));
  out.word(is_same ? "" : row.why);
}

// The worst first. Of variables and packages, those that agree and are of no account are left out.
std::vector<const Row*> rows_of(const Sheet& sheet, const Rows& all) {
  std::vector<const Row*> rows;
  for (const Row& row : all) {
    const bool is_idle = (row.item == Item::kEnvironment || row.item == Item::kPackages) &&
                         row.outcome != Outcome::kDiffers && row.effect == Effect::kNone;
    if (names_of(row.item).sheet == sheet.name && !is_idle) rows.push_back(&row);
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Row* row) { return level_of(*row); });
  return rows;
}

bool is_among(const Sheet& sheet, const std::vector<Item>& items) {
  return std::ranges::any_of(items, [&](Item item) { return names_of(item).sheet == sheet.name; });
}

}  // namespace

void write_setup_workbook(const Path& path, const SetupComparison& comparison) {
  Workbook book(path);
  book.begin_table("summary", {"filename", "pass_check"}, std::ssize(kSheets));
  for (const Sheet& sheet : kSheets) {
    const std::vector<const Row*> rows = rows_of(sheet, comparison.rows);
    const Highlight worst = rows.empty() ? Highlight::kPlain : level_of(*rows.front());
    const bool is_whole = is_among(sheet, comparison.items) && comparison.problems.empty() &&
                          !is_among(sheet, comparison.one_sided);
    book.begin_row(worst);
    book.word(sheet.name);
    book.word(is_whole || worst != Highlight::kPlain ? word_of(worst) : "unchecked");
  }
  for (const Sheet& sheet : kSheets) {
    const std::vector<const Row*> rows = rows_of(sheet, comparison.rows);
    if (rows.empty() && !is_among(sheet, comparison.items)) continue;
    const Words columns = split(sheet.columns, ",");
    book.begin_table(sheet.name, split(std::string(sheet.columns) + ",effect,why", ","),
                     std::ssize(rows));
    for (const Row* row : rows) {
      book.begin_row(level_of(*row));
      for (const std::string& column : columns) write_cell(book, column, *row);
      write_judgement(book, *row);
    }
  }
  book.commit();
}

void write_log_table(const Path& path, const Rows& rows, LogTable form) {
  constexpr std::string_view kHeaders[2][2] = {
      {"key target golden consistent", "超参名称 NPU生效值 bench生效值 是否一致"},
      {"key expected target consistent", "关键参数名称 bench生效值 target生效值 是否一致"}};
  constexpr std::string_view kAnswers[2][2] = {{"no", "否"}, {"yes", "是"}};
  CsvRows out;
  for (const std::string& column : split(kHeaders[form.verifies][form.is_chinese], " "))
    out.word(column);
  out.word("effect");
  out.word("why");
  out.end_row();
  for (const Row& row : rows) {
    std::string key = (form.verifies ? *row.golden : row.either()).name;
    std::ranges::replace(key, '.', '/');
    out.text(key);
    for (const bool is_golden : {form.verifies, !form.verifies}) {
      const std::optional<Entry>& side = is_golden ? row.golden : row.target;
      out.text(side ? side->value : "NA");
    }
    out.word(kAnswers[row.outcome == Outcome::kSame][form.is_chinese]);
    write_judgement(out, row);
    out.end_row();
  }
  write_file(path, std::string(kByteOrderMark).append(out.bytes()));
}

}  // namespace tensorprobe
