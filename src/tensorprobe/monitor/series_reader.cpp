#include "tensorprobe/monitor/series_reader.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe::monitor {
namespace {

std::optional<Rule> parse_rule(std::string_view kind) {
  const auto* found = std::ranges::find(kRuleKinds, kind);
  if (found == kRuleKinds.end()) return std::nullopt;
  return static_cast<Rule>(found - kRuleKinds.begin());
}

int32_t micro_step_in(const Statement& row, int column) {
  if (row.is_null(column)) return kWholeStep;
  return static_cast<int32_t>(std::clamp<int64_t>(row.integer_at(column), kWholeStep, INT32_MAX));
}

}  // namespace

std::optional<std::vector<int64_t>> parse_counts(std::string_view text) {
  const size_t open = text.find_last_of("[(");
  const size_t close = text.find_first_of("])");
  if (close == std::string_view::npos || open > close) return std::nullopt;
  text = trimmed(text.substr(open + 1, close - open - 1));
  std::vector<int64_t> counts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(','), text.size());
    const std::optional<int64_t> count = parse_index(trimmed(text.substr(0, end)));
    if (!count) return std::nullopt;
    counts.push_back(*count);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return counts;
}

SeriesReader::SeriesReader(const Path& path, Catalog& catalog)
    : catalog_(catalog), database_(path, Database::Access::kRead) {
  // Each page is read once, and a job may have thousands of ranks.
  database_.execute("PRAGMA cache_size = 32");
  if (!has_series_schema(database_)) return;
  Statement place(database_, "SELECT rank, world_size, pipeline_stage, writers FROM place");
  while (place.next())
    place_ = {{place.integer_at(0), place.integer_at(1), place.integer_at(2)}, place.integer_at(3)};
  if (!place_ || place_->rank < 0 || place_->rank > INT32_MAX || place_->pipeline_stage < 0)
    refuse("it does not say which rank wrote it");
  steps_.emplace(database_,
                 "SELECT step, attempt, is_skipped, first_point, last_point FROM steps WHERE "
                 "step = (SELECT min(step) FROM steps WHERE step > ?) ORDER BY rowid");
  points_.emplace(database_, fmt::format("SELECT series, form, micro_step, histogram{} FROM points "
                                         "WHERE point BETWEEN ? AND ?",
                                         figure_columns()));
}

void SeriesReader::refuse(std::string_view what) const {
  fail("{}: damaged: {}", database_.path().string(), what);
}

Kind SeriesReader::kind_in(const Statement& row, int column) const {
  const std::optional<Kind> kind = parse_kind(row.text_at(column));
  if (!kind) refuse(fmt::format(R"(there is no kind "{}")", row.text_at(column)));
  return *kind;
}

Rules SeriesReader::rules() {
  Rules rules;
  Statement row(database_, "SELECT rule, is_on, threshold, patience FROM rules");
  while (row.next()) {
    if (const std::optional<Rule> rule = parse_rule(row.text_at(0)))
      rules[*rule] = {row.integer_at(1) != 0, row.real_at(2).value_or(0), row.integer_at(3)};
  }
  return rules;
}

std::optional<std::pair<int64_t, int64_t>> SeriesReader::steps() {
  const std::optional<int64_t> first = Statement(database_, "SELECT min(step) FROM steps").run();
  if (!first) return std::nullopt;
  return std::pair(*first, Statement(database_, "SELECT max(step) FROM steps").run().value_or(0));
}

bool SeriesReader::has_anomalies() {
  return Statement(database_, "SELECT 1 FROM anomalies LIMIT 1").run().has_value();
}

uint32_t SeriesReader::series_number(int64_t row) {
  if (const auto known = series_.find(row); known != series_.end()) return known->second;
  Statement found(database_, "SELECT kind, chunk, name FROM series WHERE series = ?");
  if (!found.integer(row).next()) refuse("a point belongs to no series");
  const int64_t chunk = std::max<int64_t>(found.integer_at(1), 0);
  return series_[row] = catalog_.series.number_of({kind_in(found, 0), chunk, found.text_at(2)});
}

uint32_t SeriesReader::form_number(int64_t row) {
  if (const auto known = forms_.find(row); known != forms_.end()) return known->second;
  Statement found(database_, "SELECT shape, dtype FROM forms WHERE form = ?");
  if (!found.integer(row).next()) refuse("a point has no shape");
  return forms_[row] = catalog_.forms.number_of(
             {parse_counts(found.text_at(0)).value_or(Shape{}), found.text_at(1)});
}

void SeriesReader::read_points(int64_t first, int64_t last, Step& step) {
  constexpr int kFirstFigure = 4;
  Statement& row = points_->integer(first).integer(last);
  while (row.next()) {
    Point& point = step.points.emplace_back(Point{
        series_number(row.integer_at(0)), form_number(row.integer_at(1)), micro_step_in(row, 2)});
    if (!row.is_null(3)) point.histogram = parse_counts(row.text_at(3)).value_or(Shape{});
    for (size_t at = 0; at < kFigureCount; ++at) {
      if (const std::optional<double> value = row.real_at(kFirstFigure + static_cast<int>(at)))
        point.figures.set(static_cast<Figure>(at), *value);
    }
  }
}

std::optional<Step> SeriesReader::step_after(int64_t number) {
  std::optional<Step> step;
  int64_t attempt = 0;
  Statement& row = steps_->integer(number);
  while (row.next()) {
    if (!step || row.integer_at(1) != attempt) step = {row.integer_at(0), place_->rank};
    if (step->number <= number) refuse("a step's number is not a whole number");
    attempt = row.integer_at(1);
    step->is_skipped |= row.integer_at(2) != 0;
    read_points(row.integer_at(3), row.integer_at(4), *step);
  }
  return step;
}

std::vector<Anomaly> SeriesReader::anomalies_until(int64_t step) {
  std::vector<Anomaly> anomalies;
  if (step < next_anomalous_step_) return anomalies;
  Statement row(database_,
                "SELECT rule, kind, chunk, name, step, rank, pipeline_stage, micro_step, position, "
                "message, rowid FROM anomalies WHERE rowid > ?");
  const auto count_at = [&](int column) { return std::max<int64_t>(row.integer_at(column), 0); };
  for (row.integer(last_anomaly_); row.next(); last_anomaly_ = row.integer_at(10)) {
    next_anomalous_step_ = count_at(4);
    if (next_anomalous_step_ > step) return anomalies;
    const std::optional<Rule> rule = parse_rule(row.text_at(0));
    if (!rule) refuse(fmt::format(R"(there is no rule "{}")", row.text_at(0)));
    const Series series{kind_in(row, 1), count_at(2), row.text_at(3)};
    anomalies.push_back({*rule, series, count_at(4), count_at(5), count_at(6),
                         micro_step_in(row, 7), count_at(8), row.text_at(9)});
  }
  next_anomalous_step_ = INT64_MAX;
  return anomalies;
}

}  // namespace tensorprobe::monitor
