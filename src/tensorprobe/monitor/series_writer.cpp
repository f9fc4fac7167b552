#include "tensorprobe/monitor/series_writer.h"

#include <unistd.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/monitor/series_reader.h"

namespace tensorprobe::monitor {
namespace {

// In milliseconds. Our own reader holds a file for one step at a time.
constexpr int kStepsPatience = 3;
constexpr int kLastPatience = 1000;

Statement& add_micro_step(Statement& statement, int32_t micro_step) {
  return micro_step == kWholeStep ? statement.null() : statement.integer(micro_step);
}

// The rows that a catalog's entries have in one file, or 0.
struct Rows {
  const Catalog& catalog;
  std::vector<int64_t> series;
  std::vector<int64_t> forms;
};

}  // namespace

class SeriesWriter::File {
 public:
  File(const Path& path, const Catalog& catalog, Origin place)
      : database_(path, Database::Access::kExtend), place_(place), own_rows_{catalog} {}

  bool lock(int most_milliseconds) {
    if (!database_.lock(most_milliseconds)) return false;
    if (steps_) return true;
    if (!has_series_schema(database_)) create_series_schema(database_);
    database_.execute(fmt::format("DELETE FROM place; INSERT INTO place VALUES ({}, {}, {}, {})",
                                  place_.rank, place_.world_size, place_.pipeline_stage,
                                  place_.writers));
    attempt_ = Statement(database_, "SELECT max(attempt) + 1 FROM steps").run().value_or(0);
    last_point_ = Statement(database_, "SELECT max(point) FROM points").run().value_or(0);
    steps_.emplace(database_, "INSERT INTO steps VALUES (?, ?, ?, ?, ?)");
    return true;
  }

  void write(const Step& step, std::span<const Anomaly> anomalies, const Rules& rules) {
    add(step, own_rows_);
    for (const Anomaly& anomaly : anomalies) add(anomaly);
    keep(rules);
    commit();
  }

  void copy(const Path& path, bool is_of_earlier_attempt) {
    Catalog catalog;
    Rows rows{catalog};
    SeriesReader reader(path, catalog);
    if (!reader.place()) return;
    for (auto step = reader.step_after(INT64_MIN); step; step = reader.step_after(step->number))
      add(*step, rows);
    for (const Anomaly& anomaly : reader.anomalies_until(INT64_MAX)) add(anomaly);
    attempt_ += is_of_earlier_attempt ? 1 : 0;
  }

  void commit() { database_.commit(); }

 private:
  template <typename Bind>
  int64_t row_of(std::string_view table, std::string_view columns, std::string_view marks,
                 Bind bind) {
    const auto run = [&](std::string_view sql) {
      const std::string text = fmt::format(fmt::runtime(sql), table, columns, marks);
      return bind(lookups_.try_emplace(text, database_, text).first->second).run();
    };
    if (const auto row = run("SELECT rowid FROM {0} WHERE ({1}) = ({2})")) return *row;
    run("INSERT INTO {0} ({1}) VALUES ({2})");
    return database_.last_row();
  }

  // Binding only the figures that a point has takes half the time.
  Statement& insertion_for(const Point& point) {
    uint32_t present = 0;
    point.figures.for_each(
        [&](Figure figure, double /*value*/) { present |= 1U << static_cast<uint32_t>(figure); });
    if (const auto known = points_.find(present); known != points_.end()) return known->second;
    std::string columns = "series, form, micro_step, histogram";
    std::string marks = "?, ?, ?, ?";
    point.figures.for_each([&](Figure figure, double /*value*/) {
      columns += fmt::format(R"(, "{}")", name_of(figure));
      marks += ", ?";
    });
    const std::string sql = fmt::format("INSERT INTO points ({}) VALUES ({})", columns, marks);
    return points_.try_emplace(present, database_, sql).first->second;
  }

  void add(const Point& point, Rows& rows) {
    if (rows.series[point.series] == 0) {
      const Series& series = rows.catalog.series[point.series];
      rows.series[point.series] =
          row_of("series", "kind, chunk, name", "?, ?, ?", [&](Statement& s) -> Statement& {
            return s.text(traits(series.kind).name).integer(series.chunk).text(series.name);
          });
    }
    if (rows.forms[point.form] == 0) {
      const Form& form = rows.catalog.forms[point.form];
      rows.forms[point.form] =
          row_of("forms", "shape, dtype", "?, ?", [&](Statement& s) -> Statement& {
            return s.text(shape_text(form.shape)).text(form.dtype);
          });
    }
    Statement& row = insertion_for(point);
    row.integer(rows.series[point.series]).integer(rows.forms[point.form]);
    add_micro_step(row, point.micro_step);
    point.histogram.empty() ? row.null() : row.text(shape_text(point.histogram));
    point.figures.for_each([&](Figure /*figure*/, double value) { row.real(value); });
    row.run();
  }

  void add(const Step& step, Rows& rows) {
    rows.series.resize(rows.catalog.series.size());
    rows.forms.resize(rows.catalog.forms.size());
    for (const Point& point : step.points) add(point, rows);
    const int64_t first = last_point_ + 1;
    last_point_ += static_cast<int64_t>(step.points.size());
    steps_->integer(step.number).integer(attempt_).integer(step.is_skipped ? 1 : 0);
    steps_->integer(first).integer(last_point_).run();
  }

  void add(const Anomaly& anomaly) {
    Statement row(database_, "INSERT INTO anomalies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    row.integer(anomaly.step).text(kind_of(anomaly.rule)).text(traits(anomaly.series.kind).name);
    add_micro_step(row.integer(anomaly.series.chunk).text(anomaly.series.name), anomaly.micro_step);
    row.integer(anomaly.rank).integer(anomaly.pipeline_stage).integer(anomaly.position);
    row.text(anomaly.message).run();
  }

  void keep(const Rules& rules) {
    for (size_t at = 0; at < kRuleKinds.size(); ++at) {
      const RuleSettings& rule = rules[static_cast<Rule>(at)];
      const std::tuple settings(rule.is_on, rule.threshold, rule.patience);
      if (std::exchange(rules_[at], settings) == settings) continue;
      Statement row(database_, "INSERT OR REPLACE INTO rules VALUES (?, ?, ?, ?)");
      row.text(kRuleKinds[at]).integer(rule.is_on ? 1 : 0).real(rule.threshold);
      row.integer(rule.patience).run();
    }
  }

  Database database_;
  Origin place_;
  Rows own_rows_;
  int64_t attempt_ = 0;
  int64_t last_point_ = 0;
  std::array<std::tuple<bool, double, int64_t>, kRuleKinds.size()> rules_{};
  std::optional<Statement> steps_;
  std::map<uint32_t, Statement> points_;
  std::map<std::string, Statement> lookups_;
};

SeriesWriter::SeriesWriter(Path folder, const Catalog& catalog, Origin place)
    : folder_(std::move(folder)),
      catalog_(catalog),
      place_(place),
      process_(getpid()),
      is_behind_(path_exists(folder_ / kWaitingFile)) {}

SeriesWriter::~SeriesWriter() {
  try {
    if (waiting_ && getpid() == process_ && lock_and_catch_up(kLastPatience)) main_->commit();
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

bool SeriesWriter::lock_and_catch_up(int most_milliseconds) {
  if (!main_) main_ = std::make_unique<File>(folder_ / kSeriesFile, catalog_, place_);
  if (!main_->lock(most_milliseconds)) return false;
  if (!is_behind_) return true;
  const Path path = folder_ / kWaitingFile;
  main_->copy(path, waiting_ == nullptr);
  main_->commit();
  waiting_.reset();
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  std::filesystem::remove(path.string() + "-journal", ignored);
  is_behind_ = false;
  return main_->lock(kStepsPatience);
}

void SeriesWriter::write(const Step& step, std::span<const Anomaly> anomalies, const Rules& rules) {
  try {
    if (lock_and_catch_up(is_behind_ ? 0 : kStepsPatience)) {
      main_->write(step, anomalies, rules);
      return;
    }
    is_behind_ = true;
    const Path path = folder_ / kWaitingFile;
    if (!waiting_) waiting_ = std::make_unique<File>(path, catalog_, place_);
    if (!waiting_->lock(kLastPatience)) fail("{}: another program keeps it locked", path.string());
    waiting_->write(step, anomalies, rules);
  } catch (const Error&) {
    // That undoes the half step, so a later call finds the files whole.
    main_.reset();
    waiting_.reset();
    throw;
  }
}

}  // namespace tensorprobe::monitor
