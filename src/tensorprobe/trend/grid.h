#pragma once

// Figures over steps, in bounded memory. When there are too many steps, neighbours come to share a
// column, which keeps their extremes.

#include <cmath>
#include <unordered_map>

#include "tensorprobe/trend/source.h"

namespace tensorprobe::trend {

// After the figures, a track can hold a gap between two runs, or the share in a histogram's bin.
inline constexpr uint8_t kGapSlot = kFigureCount;
inline constexpr uint8_t kFirstBinSlot = kGapSlot + 1;
inline constexpr int32_t kAll = -1;

struct Track {
  uint8_t run = 0;
  Kind kind = Kind::kActivation;
  uint8_t slot = 0;
  int32_t series = kAll;  // Of the kind.
  int32_t rank = kAll;

  bool operator==(const Track&) const = default;
};

struct Cell {
  // Of the finite values. The low is above the high if there are none.
  float low = INFINITY;
  float high = -INFINITY;
  bool has_non_finite = false;
};

class Grid {
 public:
  struct Column {
    int64_t first_step = 0;
    int64_t last_step = 0;
    int64_t steps = 0;
    std::vector<Cell> cells;  // Of the tracks that there were by then.
  };

  Grid(size_t most_cells, size_t most_columns)
      : most_cells_(most_cells), most_columns_(most_columns) {}

  void begin_step(int64_t number);
  void add(const Track& track, double value);
  void end_step();
  // Halves the columns. False if there is at most one.
  bool coarsen();

  size_t most_cells() const { return most_cells_; }
  const std::vector<Track>& tracks() const { return tracks_; }
  const std::vector<Column>& columns() const { return columns_; }
  bool has_dropped_tracks() const { return has_dropped_tracks_; }

 private:
  struct Hash {
    size_t operator()(const Track& track) const;
  };

  size_t most_cells_;
  size_t most_columns_;
  int64_t span_ = 1;  // The steps of a full column.
  bool has_dropped_tracks_ = false;
  std::vector<Track> tracks_;
  std::unordered_map<Track, uint32_t, Hash> numbers_;
  std::vector<Column> columns_;
};

}  // namespace tensorprobe::trend
