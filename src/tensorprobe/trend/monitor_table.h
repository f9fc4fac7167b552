#pragma once

// One of the monitor's CSV files, of either dialect.

#include "tensorprobe/trend/figure_table.h"

namespace tensorprobe::trend {

struct TableName {
  Path path;
  bool is_second = false;    // Dialect.
  std::optional<Kind> kind;  // None where each row says.
  int64_t first_step = 0;
  int64_t last_step = 0;
};
std::optional<TableName> parse_table_name(const Path& path);

// Finds to how many decimal places figures were rounded, which the files do not say.
class Rounding {
 public:
  void see(std::string_view number);
  double resolution() const;

 private:
  int places_ = 0;
  std::set<std::string, std::less<>> samples_;
};

// It gives its rows step by step, in whatever order it has them, and keeps only their places.
class MonitorTable {
 public:
  // A bad row is a problem, and ends the table.
  MonitorTable(const TableName& name, Rounding& rounding, Reading& reading);

  std::optional<int64_t> next_step() const;
  // Adds the points of the next step.
  void take(std::vector<Point>& points);

 private:
  bool is_misplaced() const;
  void index(Rounding& rounding);
  Kind kind_of_row(Figures& figures) const;
  std::optional<Point> point_of_row() const;

  TableName name_;
  Reading& reading_;
  FigureTable table_;
  size_t step_;
  size_t series_;
  size_t scope_;
  size_t chunk_;
  size_t micro_step_;
  size_t shape_;
  size_t dtype_;
  std::multimap<int64_t, std::pair<size_t, size_t>> stretches_;  // Their starts, and their rows.
  size_t steps_taken_ = 0;
};

}  // namespace tensorprobe::trend
