#include "tensorprobe/monitor/series_schema.h"

#include "tensorprobe/base/error.h"

namespace tensorprobe::monitor {
namespace {

constexpr int64_t kApplication = 0x74706D6E;  // "tpmn".
constexpr int64_t kVersion = 1;

// A step's points are consecutive rows, so they need no index. CROSS JOIN keeps SQLite from
// searching the steps once for each point.
constexpr std::string_view kSchema = R"(
PRAGMA application_id = {0};
PRAGMA user_version = {1};
CREATE TABLE place (rank INTEGER, world_size INTEGER, pipeline_stage INTEGER, writers INTEGER);
CREATE TABLE rules (rule TEXT PRIMARY KEY, is_on INTEGER, threshold REAL, patience INTEGER);
CREATE TABLE series (series INTEGER PRIMARY KEY, kind TEXT, chunk INTEGER, name TEXT,
  UNIQUE (kind, chunk, name));
CREATE TABLE forms (form INTEGER PRIMARY KEY, shape TEXT, dtype TEXT, UNIQUE (shape, dtype));
CREATE TABLE steps (step INTEGER, attempt INTEGER, is_skipped INTEGER, first_point INTEGER,
  last_point INTEGER);
CREATE INDEX steps_in_order ON steps (step);
CREATE TABLE points (point INTEGER PRIMARY KEY, series INTEGER, form INTEGER, micro_step INTEGER,
  histogram TEXT{2});
CREATE TABLE anomalies (step INTEGER, rule TEXT, kind TEXT, chunk INTEGER, name TEXT,
  micro_step INTEGER, rank INTEGER, pipeline_stage INTEGER, position INTEGER, message TEXT);
CREATE VIEW figures AS SELECT step, kind, chunk, name, micro_step, shape, dtype{3}
  FROM steps CROSS JOIN points ON point BETWEEN first_point AND last_point
  CROSS JOIN series USING (series) CROSS JOIN forms USING (form);
CREATE VIEW histograms AS SELECT step, kind, chunk, name, shape, histogram
  FROM steps CROSS JOIN points ON point BETWEEN first_point AND last_point
  CROSS JOIN series USING (series) CROSS JOIN forms USING (form) WHERE histogram IS NOT NULL;
)";

}  // namespace

std::string figure_columns() {
  std::string columns;
  for (const std::string_view name : kFigureNames) columns += fmt::format(R"(, "{}")", name);
  return columns;
}

void create_series_schema(Database& database) {
  std::string declarations;
  for (const std::string_view name : kFigureNames)
    declarations += fmt::format(R"(, "{}" REAL)", name);
  database.execute(fmt::format(kSchema, kApplication, kVersion, declarations, figure_columns()));
}

bool has_series_schema(Database& database) {
  if (Statement(database, "SELECT count(*) FROM sqlite_master").run() == 0) return false;
  if (Statement(database, "PRAGMA application_id").run() != kApplication)
    fail("{}: this database was not written by tensorprobe's monitor", database.path().string());
  const int64_t version = Statement(database, "PRAGMA user_version").run().value_or(0);
  if (version > kVersion) {
    fail("{}: its format has version {}, and this tensorprobe reads up to {}: upgrade it",
         database.path().string(), version, kVersion);
  }
  return true;
}

}  // namespace tensorprobe::monitor
