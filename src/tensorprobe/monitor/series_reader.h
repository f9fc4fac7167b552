#pragma once

#include <unordered_map>

#include "tensorprobe/monitor/anomaly.h"
#include "tensorprobe/monitor/series_schema.h"

namespace tensorprobe::monitor {

// "[3, 4]". Nothing for other text.
std::optional<std::vector<int64_t>> parse_counts(std::string_view text);

// Reads a series.db, which may still grow. It locks the file only during a call.
class SeriesReader {
 public:
  // The catalog must outlive it, and gets what it lacks.
  SeriesReader(const Path& path, Catalog& catalog);

  // Nothing if the writer never finished a step. Then the other methods must not be called.
  const std::optional<Origin>& place() const { return place_; }
  // Those in force at the last step.
  Rules rules();
  // The first and the last, if there are any.
  std::optional<std::pair<int64_t, int64_t>> steps();
  bool has_anomalies();

  // Of a step that a resumed job repeated, it gives the last attempt.
  std::optional<Step> step_after(int64_t number);
  // The next ones, in the order in which they were found, as far as one that began after the step.
  std::vector<Anomaly> anomalies_until(int64_t step);

 private:
  void read_points(int64_t first, int64_t last, Step& step);
  uint32_t series_number(int64_t row);
  uint32_t form_number(int64_t row);
  Kind kind_in(const Statement& row, int column) const;
  [[noreturn]] void refuse(std::string_view what) const;

  Catalog& catalog_;
  Database database_;
  std::optional<Origin> place_;
  std::optional<Statement> steps_;
  std::optional<Statement> points_;
  int64_t last_anomaly_ = 0;
  int64_t next_anomalous_step_ = INT64_MIN;
  std::unordered_map<int64_t, uint32_t> series_;
  std::unordered_map<int64_t, uint32_t> forms_;
};

}  // namespace tensorprobe::monitor
