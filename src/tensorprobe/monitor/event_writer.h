#pragma once

#include <span>

#include "tensorprobe/base/files.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// The counts of a histogram of kAdamBounds: up to the first bound, between each two, and beyond the
// last. Empty if the point has no such histogram.
std::vector<double> bin_counts(const Point& point, const Form& form);

// Writes a new event file for TensorBoard, with msprobe's tags.
class EventWriter {
 public:
  // The catalog must outlive it.
  EventWriter(const Path& folder, const Catalog& catalog);

  // Those of the figures that it has, and its histogram.
  void add(const Point& point, int64_t rank, std::span<const Figure> figures);
  // Writes what has been added.
  void end_step(int64_t number);

 private:
  void write_event(int64_t step, int field, std::string_view content);

  const Catalog& catalog_;
  OutputFile file_;
  std::string summary_;
};

}  // namespace tensorprobe::monitor
