#include "tensorprobe/trend/grid.h"

#include <algorithm>
#include <cfloat>

#include "tensorprobe/base/hash.h"

namespace tensorprobe::trend {
namespace {

constexpr size_t kLeastColumns = 8;

void absorb(Grid::Column& column, const Grid::Column& later) {
  column.last_step = later.last_step;
  column.steps += later.steps;
  column.cells.resize(std::max(column.cells.size(), later.cells.size()));
  for (size_t at = 0; at < later.cells.size(); ++at) {
    Cell& cell = column.cells[at];
    const Cell& other = later.cells[at];
    cell = {std::min(cell.low, other.low), std::max(cell.high, other.high),
            cell.has_non_finite || other.has_non_finite};
  }
}

}  // namespace

size_t Grid::Hash::operator()(const Track& track) const {
  const uint64_t place =
      uint64_t{static_cast<uint32_t>(track.series)} << 32 | static_cast<uint32_t>(track.rank);
  return mixed(mixed(0, place), track.run << 16 | static_cast<int>(track.kind) << 8 | track.slot);
}

void Grid::begin_step(int64_t number) {
  if (columns_.empty() || columns_.back().steps >= span_)
    columns_.push_back({number, number, 0, std::vector<Cell>(tracks_.size())});
  columns_.back().last_step = number;
  ++columns_.back().steps;
}

void Grid::add(const Track& track, double value) {
  auto known = numbers_.find(track);
  if (known == numbers_.end()) {
    if (tracks_.size() >= most_cells_ / kLeastColumns) {
      has_dropped_tracks_ = true;
      return;
    }
    known = numbers_.emplace(track, tracks_.size()).first;
    tracks_.push_back(track);
    columns_.back().cells.resize(tracks_.size());
  }
  Cell& cell = columns_.back().cells[known->second];
  if (!std::isfinite(value)) {
    cell.has_non_finite = true;
    return;
  }
  const auto single = static_cast<float>(std::clamp<double>(value, -FLT_MAX, FLT_MAX));
  cell.low = std::min(cell.low, single);
  cell.high = std::max(cell.high, single);
}

void Grid::end_step() {
  const size_t most = std::min(most_columns_, most_cells_ / std::max<size_t>(tracks_.size(), 1));
  while (columns_.size() > most && coarsen()) {
  }
}

bool Grid::coarsen() {
  if (columns_.size() < 2) return false;
  std::vector<Column> wider;
  for (size_t at = 0; at < columns_.size(); ++at)
    at % 2 == 0 ? wider.push_back(std::move(columns_[at])) : absorb(wider.back(), columns_[at]);
  columns_ = std::move(wider);
  span_ *= 2;
  return true;
}

}  // namespace tensorprobe::trend
