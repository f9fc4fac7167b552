#include "tensorprobe/trend/charts.h"

#include <algorithm>

#include "tensorprobe/monitor/event_writer.h"

namespace tensorprobe::trend {
namespace {

constexpr size_t kMostColumns = 1024;
constexpr size_t kMostBinColumns = 256;

// Whether its tensors are the parts of one vector, so that their norms add up.
bool is_of_weights(Kind kind) {
  return traits(kind).stage != Stage::kForward && kind != Kind::kActivationGradient &&
         kind != Kind::kCommunication;
}

int32_t rank_number(int64_t rank) {
  return static_cast<int32_t>(std::min<int64_t>(rank, INT32_MAX));
}

}  // namespace

Charts::Charts(const Catalog& catalog, size_t most_cells, bool has_many_ranks)
    : catalog_(catalog),
      has_many_ranks_(has_many_ranks),
      grids_{Grid(most_cells / 10 * (has_many_ranks ? 5 : 9), kMostColumns),
             Grid(most_cells / 10, kMostColumns), Grid(most_cells / 10 * 3, kMostColumns),
             Grid(most_cells / 10, kMostBinColumns)} {}

void Charts::begin_step(int64_t number) {
  for (Grid& grid : grids_) grid.begin_step(number);
}

void Charts::end_step() {
  for (Grid& grid : grids_) grid.end_step();
}

bool Charts::coarsen() {
  bool has_changed = false;
  for (Grid& grid : grids_) has_changed |= grid.coarsen();
  return has_changed;
}

void Charts::add(Track track, double value) {
  const bool is_main = track.slot == static_cast<uint8_t>(Figure::kNorm) || track.slot >= kOpCount;
  if (has_many_ranks_ && (is_main || !is_sparing_)) grids_[kRankSeries].add(track, value);
  track.rank = kAll;
  grids_[kSeries].add(track, value);
}

void Charts::add_total(Track track, double value) {
  track.series = kAll;
  if (has_many_ranks_) grids_[kRankTotals].add(track, value);
  track.rank = kAll;
  grids_[kSeries].add(track, value);
}

// A total is the norm of all tensors together, the share of all signs, or else the extremes.
void Charts::add(uint8_t run, const Step& step) {
  struct Total {
    std::optional<std::pair<double, double>> range;
    bool has_non_finite = false;
  };
  std::array<std::array<Total, kFigureCount>, kKindCount> totals{};
  std::map<std::pair<Kind, uint32_t>, double> norms;  // The last micro-step's is the whole sum's.
  std::pair<double, double> signs;
  const int32_t rank = rank_number(step.rank);
  for (const Point& point : step.points) {
    const Kind kind = catalog_.series[point.series].kind;
    const auto series = static_cast<int32_t>(point.series);
    point.figures.for_each([&](Figure figure, double value) {
      add({run, kind, static_cast<uint8_t>(figure), series, rank}, value);
      Total& total = totals[static_cast<size_t>(kind)][static_cast<size_t>(figure)];
      if (figure == Figure::kNorm && is_of_weights(kind)) {
        norms[{kind, point.series}] = value;
      } else if (kind == Kind::kSigns) {
        const auto count = static_cast<double>(element_count(catalog_.forms[point.form].shape));
        signs = {signs.first + value * count, signs.second + count};
      } else if (std::isfinite(value)) {
        const auto [low, high] = total.range.value_or(std::pair(value, value));
        total.range = {std::min(low, value), std::max(high, value)};
      } else {
        total.has_non_finite = true;
      }
    });
    add_bins({run, kind, kFirstBinSlot, series}, point);
  }
  std::map<Kind, double> squares;
  for (const auto& [series, norm] : norms) squares[series.first] += norm * norm;
  for (const auto& [kind, sum] : squares)
    add_total({run, kind, static_cast<uint8_t>(Figure::kNorm), kAll, rank}, std::sqrt(sum));
  if (signs.second > 0) {
    add_total({run, Kind::kSigns, static_cast<uint8_t>(Figure::kSimilarity), kAll, rank},
              signs.first / signs.second);
  }
  for (size_t at = 0; at < kKindCount * kFigureCount; ++at) {
    const Total& total = totals[at / kFigureCount][at % kFigureCount];
    const Track track{run, static_cast<Kind>(at / kFigureCount),
                      static_cast<uint8_t>(at % kFigureCount), kAll, rank};
    if (total.has_non_finite) add_total(track, NAN);
    if (!total.range) continue;
    add_total(track, total.range->first);
    add_total(track, total.range->second);
  }
}

void Charts::add_bins(Track track, const Point& point) {
  const std::vector<double> counts = bin_counts(point, catalog_.forms[point.form]);
  if (counts.size() > UINT8_MAX - kFirstBinSlot) return;
  double total = 0;
  for (const double count : counts) total += count;
  for (const double count : counts) {
    grids_[kBins].add(track, total > 0 ? count / total : 0);
    ++track.slot;
  }
}

void Charts::add(uint8_t run, std::span<const Step> steps) {
  constexpr size_t kWantedColumns = 128;
  if (!std::exchange(has_begun_, true)) {
    size_t tracks = 0;
    for (const Step& step : steps) {
      for (const Point& point : step.points) {
        if (point.micro_step <= 0) point.figures.for_each([&](Figure, double) { ++tracks; });
      }
    }
    is_sparing_ = has_many_ranks_ && tracks > grids_[kRankSeries].most_cells() / kWantedColumns;
  }
  for (const Step& step : steps) add(run, step);
}

void Charts::add(int64_t rank, const Gaps& gaps) {
  std::map<Kind, double> largest;
  for (const Gap& gap : gaps.pairs) {
    const Kind kind = catalog_.series[gap.target->series].kind;
    add({0, kind, kGapSlot, static_cast<int32_t>(gap.target->series), rank_number(rank)}, gap.size);
    largest[kind] = std::max(largest[kind], gap.size);
  }
  for (const auto& [kind, size] : largest)
    add_total({0, kind, kGapSlot, kAll, rank_number(rank)}, size);
}

}  // namespace tensorprobe::trend
