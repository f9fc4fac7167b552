#pragma once

#include <functional>
#include <unordered_map>

#include "tensorprobe/monitor/anomaly.h"
#include "tensorprobe/table/database.h"

namespace tensorprobe::monitor {

// "[3, 4]". Nothing for other text.
std::optional<std::vector<int64_t>> parse_counts(std::string_view text);

// Reads a series.db, which may still grow. It locks the file only during a call.
class SeriesReader {
 public:
  // The catalog must outlive it, and gets what it lacks.
  SeriesReader(const Path& path, Catalog& catalog);

  // Nothing if the writer never finished a step. Then the other methods must not be called.
  const std::optional<Place>& place() const { return place_; }
  // Those in force at the last step.
  Rules rules();
  std::optional<int64_t> last_step();

  // Of a step that a resumed job repeated, it gives the last attempt.
  std::optional<Step> step_after(int64_t number);
  void for_each_anomaly(const std::function<void(Anomaly)>& visit);

 private:
  void read_points(int64_t first, int64_t last, Step& step);
  uint32_t series_number(int64_t row);
  uint32_t form_number(int64_t row);
  Kind kind_in(const Statement& row, int column) const;
  [[noreturn]] void refuse(std::string_view what) const;

  Catalog& catalog_;
  Database database_;
  std::optional<Place> place_;
  std::optional<Statement> steps_;
  std::optional<Statement> points_;
  std::unordered_map<int64_t, uint32_t> series_;
  std::unordered_map<int64_t, uint32_t> forms_;
};

}  // namespace tensorprobe::monitor
