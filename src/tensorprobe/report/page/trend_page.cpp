#include "tensorprobe/report/page/trend_page.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/report/page/html.h"
#include "tensorprobe/report/page/packer.h"
#include "tensorprobe/report/trend_answer.h"

namespace tensorprobe::page {
namespace {

using namespace trend;

// A cell's form, to which 4 is added if it holds NaN or Inf.
enum CellForm : uint8_t { kNothing, kValue, kRange, kNonFinite = 4 };

void pack_track(Packer& packer, const Grid& grid, size_t at) {
  const Track& track = grid.tracks()[at];
  for (const int32_t field : {int32_t{track.run}, int32_t{track.slot}, track.series, track.rank})
    packer.integer(field);
  double known = 0;
  for (const Grid::Column& column : grid.columns()) {
    const Cell cell = at < column.cells.size() ? column.cells[at] : Cell();
    const CellForm form = cell.low < cell.high ? kRange : cell.low == cell.high ? kValue : kNothing;
    packer.count(form + (cell.has_non_finite ? kNonFinite : 0));
    if (form != kNothing) packer.estimate_near(cell.high, std::exchange(known, cell.high));
    if (form == kRange) packer.estimate_near(cell.low, known);
  }
}

// A piece for each kind and figure. All bins of a kind are in one.
void add_pieces(HtmlFile& file, const Grid& grid, size_t part) {
  std::map<std::pair<int, int>, std::vector<size_t>> pieces;
  for (size_t at = 0; at < grid.tracks().size(); ++at) {
    const Track& track = grid.tracks()[at];
    pieces[{static_cast<int>(track.kind), std::min(track.slot, kFirstBinSlot)}].push_back(at);
  }
  for (const auto& [key, tracks] : pieces) {
    Packer packer;
    packer.count(tracks.size());
    for (const size_t at : tracks) pack_track(packer, grid, at);
    file.add_piece(fmt::format("{}-{}-{}", part, key.first, key.second), packer.finish());
  }
}

Json notes_on(const Charts& charts) {
  Json::Array notes;
  if (charts.is_sparing())
    notes.emplace_back(
        "To keep this page small, single ranks have only the norms of their series.");
  if (std::ranges::any_of(charts.grids(), &Grid::has_dropped_tracks)) {
    notes.emplace_back(
        "Not all series fit into this page, though all were judged. Choose some with --name, or "
        "raise --report-size.");
  }
  return notes;
}

Json head_of(const Trend& trend) {
  Json::Array kinds;
  for (size_t at = 0; at < kKindCount; ++at) kinds.emplace_back(traits(static_cast<Kind>(at)).name);
  std::vector<bool> is_drawn(trend.catalog.series.size());
  for (const Track& track : trend.charts->grids()[Charts::kSeries].tracks()) {
    if (track.series != kAll) is_drawn[static_cast<size_t>(track.series)] = true;
  }
  Json::Array series;
  for (size_t at = 0; at < is_drawn.size(); ++at) {
    const Series& own = trend.catalog.series[at];
    if (is_drawn[at])
      series.emplace_back(Json::Array{at, static_cast<int>(own.kind), own.chunk, own.name});
  }
  Json::Array columns;
  for (const Grid& grid : trend.charts->grids()) {
    Json::Array own;
    for (const Grid::Column& column : grid.columns())
      own.emplace_back(Json::Array{column.first_step, column.last_step});
    columns.emplace_back(std::move(own));
  }
  Json::Array intervals;
  for (const RunFacts& run : trend.runs)
    intervals.emplace_back(Json::Array(run.intervals.begin(), run.intervals.end()));
  return Json::Object{{"summary", summary_of(trend)},
                      {"coverage", describe_coverage(trend)},
                      {"notes", notes_on(*trend.charts)},
                      {"kinds", std::move(kinds)},
                      {"figures", Json::Array(kFigureNames.begin(), kFigureNames.end())},
                      {"bounds", Json::Array(kAdamBounds.begin(), kAdamBounds.end())},
                      {"intervals", std::move(intervals)},
                      {"series", std::move(series)},
                      {"columns", std::move(columns)}};
}

}  // namespace

size_t trend_cells(double megabytes) {
  constexpr double kCellBytes = 5;
  constexpr double kLeastCells = 10'000;
  return megabytes <= 0 ? 0
                        : static_cast<size_t>(std::max(megabytes * 1e6 / kCellBytes, kLeastCells));
}

void write_trend_page(const Path& path, Trend& trend, double most_megabytes) {
  while (true) {
    HtmlFile file(path, terminal_answer(trend), "web/trend/");
    Packer head;
    head.text(compact_json(head_of(trend)));
    file.add_piece("head", head.finish());
    const auto& grids = trend.charts->grids();
    for (size_t part = 0; part < grids.size(); ++part) add_pieces(file, grids[part], part);
    if (static_cast<double>(file.size()) > most_megabytes * 1e6 && trend.charts->coarsen())
      continue;
    file.commit();
    return;
  }
}

}  // namespace tensorprobe::page
