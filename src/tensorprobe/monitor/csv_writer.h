#pragma once

#include <memory>

#include "tensorprobe/monitor/monitor_config.h"

namespace tensorprobe::monitor {

// The figures of a kind that the config asks to see: its ops, and those that come with it.
std::vector<Figure> shown_figures(const MonitorConfig& config, Kind kind);

// Adds steps to msprobe's CSV files, of either dialect.
class CsvWriter {
 public:
  // The catalog must outlive it.
  CsvWriter(Path folder, const Catalog& catalog);
  ~CsvWriter();

  void write(const MonitorConfig& config, const Step& step);

 private:
  class Table;

  Path folder_;
  const Catalog& catalog_;
  std::map<std::string_view, std::unique_ptr<Table>> tables_;
};

}  // namespace tensorprobe::monitor
