#pragma once

#include <functional>

#include "tensorprobe/monitor/detector.h"
#include "tensorprobe/trend/drift_search.h"
#include "tensorprobe/trend/run.h"

namespace tensorprobe::trend {

// Gathers one run's anomalies: those that it stored, and those that its series show.
class AnomalySearch {
 public:
  using Filter = std::function<bool(const Anomaly&)>;

  // The run and the catalog must outlive it. `rules` take the place of the run's own.
  AnomalySearch(Run& run, const Catalog& catalog, std::optional<Rules> rules, Filter is_wanted);

  // One step of all ranks.
  void add(std::span<const Step> steps);
  // In order. Stored anomalies count up to the step.
  std::vector<Episode> finish(int64_t last_step);

 private:
  void keep(std::vector<Anomaly> anomalies);
  void keep_stored(int64_t last_step);
  void fold(size_t count);

  Run& run_;
  const Catalog& catalog_;
  std::optional<Rules> rules_;
  Filter is_wanted_;
  std::map<int64_t, Detector> detectors_;
  DriftSearch drift_;
  std::vector<Anomaly> inferred_drift_;
  bool has_stored_drift_ = false;
  std::optional<int64_t> last_step_;
  std::optional<int64_t> stride_;
  std::vector<Anomaly> unfolded_;
  std::optional<Episodes> episodes_;
};

}  // namespace tensorprobe::trend
