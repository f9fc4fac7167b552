#pragma once

// One rank's steps, in any of the forms in which they are stored.

#include <memory>

#include "tensorprobe/monitor/anomaly.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe::trend {

using namespace monitor;

// What could not be read or checked, each naming its file or rank. It keeps the first few.
class Problems {
 public:
  void add(std::string text) {
    constexpr size_t kMostKept = 100;
    if (count_++ < kMostKept) texts_.push_back(std::move(text));
  }
  int64_t count() const { return static_cast<int64_t>(count_); }
  const std::vector<std::string>& texts() const { return texts_; }

 private:
  size_t count_ = 0;
  std::vector<std::string> texts_;
};

// What the sources of one run share. It outlives them.
struct Reading {
  Catalog catalog;
  Problems& problems;
  std::set<std::string> notes;
  std::vector<std::string> intervals;  // The names of the bins of the gradient probe.
};

class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // Their numbers rise. Damage that it can get past is a problem; on any other it throws.
  virtual std::optional<Step> next() = 0;
  // The next of those that the job stored, up to the step.
  virtual std::vector<Anomaly> anomalies_until(int64_t /*step*/) { return {}; }

  Place place;
  int64_t writers = 0;  // How many ranks the run should have; 0 where unknown.
  // They may lie a little outside its steps.
  int64_t first_step = 0;
  int64_t last_step = 0;
  Rules rules;  // Those that the job applied, or the defaults.
  bool has_anomalies = false;
  Path signs;  // The folder of the gradient probe's step<N> folders.
};

// Each gives null if there is no step.
std::unique_ptr<Source> open_database(const Path& file, Reading& reading);
// These two ignore files that are not named as theirs are.
std::unique_ptr<Source> open_monitor_csv(const std::vector<Path>& files, int64_t rank,
                                         Reading& reading);
std::unique_ptr<Source> open_probe(const std::vector<Path>& files, int64_t rank, Reading& reading);
std::unique_ptr<Source> open_dump(std::vector<Location> steps, Reading& reading);

}  // namespace tensorprobe::trend
