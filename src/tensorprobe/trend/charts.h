#pragma once

// What the page draws.

#include <span>

#include "tensorprobe/trend/gaps.h"
#include "tensorprobe/trend/grid.h"

namespace tensorprobe::trend {

class Charts {
 public:
  // The series of all ranks together, and their totals; each rank's totals; each rank's series;
  // histograms. Each has as many columns as its tracks leave room for.
  enum Part : uint8_t { kSeries, kRankTotals, kRankSeries, kBins };

  // The catalog must outlive it.
  Charts(const Catalog& catalog, size_t most_cells, bool has_many_ranks);

  void begin_step(int64_t number);
  // One step of all of a run's ranks.
  void add(uint8_t run, std::span<const Step> steps);
  void add(int64_t rank, const Gaps& gaps);
  void end_step();
  // Halves the columns of all parts. False if none has more than one.
  bool coarsen();

  const std::array<Grid, 4>& grids() const { return grids_; }
  // Whether single ranks have only the norms of their series.
  bool is_sparing() const { return is_sparing_; }

 private:
  void add(Track track, double value);
  void add_total(Track track, double value);
  void add_bins(Track track, const Point& point);
  void add(uint8_t run, const Step& step);

  const Catalog& catalog_;
  bool has_many_ranks_;
  bool is_sparing_ = false;
  bool has_begun_ = false;
  std::array<Grid, 4> grids_;
};

}  // namespace tensorprobe::trend
