#pragma once

#include <memory>
#include <span>

#include "tensorprobe/base/files.h"
#include "tensorprobe/monitor/anomaly.h"
#include "tensorprobe/monitor/series_schema.h"

namespace tensorprobe::monitor {

// Adds steps to a folder's series.db, each in one transaction. It does not wait for a reader: while
// one is in the way, the steps go to a second file, from which they are fetched afterwards.
class SeriesWriter {
 public:
  // The catalog must outlive it.
  SeriesWriter(Path folder, const Catalog& catalog, Origin place);
  ~SeriesWriter();

  void write(const Step& step, std::span<const Anomaly> anomalies, const Rules& rules);

 private:
  class File;
  bool lock_and_catch_up(int most_milliseconds);

  Path folder_;
  const Catalog& catalog_;
  Origin place_;
  int process_;
  bool is_behind_;
  std::unique_ptr<File> main_;
  std::unique_ptr<File> waiting_;
};

}  // namespace tensorprobe::monitor
