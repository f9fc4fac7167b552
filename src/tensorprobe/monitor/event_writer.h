#pragma once

#include <span>

#include "tensorprobe/base/files.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// The counts of a histogram: up to the first bound, between each two, and beyond the last. Empty if
// the point has none.
std::vector<double> bin_counts(const Point& point, const Form& form);

// Writes a new event file for TensorBoard.
class EventWriter {
 public:
  // The catalog must outlive it.
  EventWriter(const Path& folder, const Catalog& catalog);

  // Those of the figures that it has, and its histogram.
  // A figure's tag is `tag`, `joint` and its name.
  void add(const Point& point, std::span<const Figure> figures, std::string_view tag, char joint);
  // Writes what has been added.
  void end_step(int64_t number);

 private:
  void write_event(int64_t step, int field, std::string_view content);

  const Catalog& catalog_;
  OutputFile file_;
  std::string summary_;
};

}  // namespace tensorprobe::monitor
