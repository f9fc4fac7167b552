#pragma once

// From a tensor to its figures.

#include "tensorprobe/capture/reading.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

// What is counted in a tensor, beside its summary.
struct Gauge {
  Gauge(std::vector<Figure> wanted, double eps, std::span<const double> histogram = {});

  std::vector<Figure> ops;
  double most_zero;                // The largest magnitude that counts as zero.
  std::vector<double> magnitudes;  // The bounds that the ops need, rising.
  std::vector<double> values;      // Those of the histogram.
};
using GaugePtr = std::shared_ptr<const Gauge>;

// A reading, and how many elements are at most each of its gauge's bounds.
struct Measure : Reading {
  GaugePtr gauge;
  Form form;
  std::vector<int64_t> magnitudes;
  std::vector<int64_t> values;

  void read(const View& view, int threads);
  // An empty tensor, and one that could not be read, leave the point without figures.
  void fill(Point& point) const;
};
using MeasurePtr = std::shared_ptr<Measure>;

}  // namespace tensorprobe::monitor
