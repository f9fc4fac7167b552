#include "tensorprobe/monitor/outputs.h"

#include "tensorprobe/monitor/anomaly_file.h"
#include "tensorprobe/monitor/csv_writer.h"
#include "tensorprobe/monitor/event_writer.h"
#include "tensorprobe/monitor/rank_folder.h"
#include "tensorprobe/monitor/series_writer.h"

namespace tensorprobe::monitor {

struct Outputs::Files {
  Path root;
  Dialect dialect = Dialect::kFirst;
  std::optional<RankFolder> folder;
  std::optional<SeriesWriter> database;
  std::optional<CsvWriter> csv;
  std::optional<EventWriter> events;
  std::optional<AnomalyFile> anomalies;
};

Outputs::Outputs(const Catalog& catalog, Place place) : catalog_(catalog), place_(place) {}

Outputs::~Outputs() = default;

Outputs::Files& Outputs::files_for(const MonitorConfig& config) {
  if (!files_ || files_->root != config.output || files_->dialect != config.dialect) {
    files_ = std::make_unique<Files>();
    files_->root = config.output;
    files_->dialect = config.dialect;
  }
  return *files_;
}

Path Outputs::folder(const MonitorConfig& config) {
  Files& files = files_for(config);
  if (!files.folder) files.folder.emplace(config, place_.rank);
  return files.folder->path();
}

void Outputs::write(const MonitorConfig& config, const Step& step,
                    std::span<const Anomaly> anomalies) {
  Files& files = files_for(config);
  if (config.writes_database) {
    if (!files.database) {
      const int64_t writers = config.ranks.count_below(place_.world_size);
      files.database.emplace(folder(config), catalog_, Origin{place_, writers});
    }
    files.database->write(step, anomalies, config.rules);
  }
  if (config.dumps_anomalies) {
    if (!files.anomalies) files.anomalies.emplace(config.output, place_.rank);
    files.anomalies->add(anomalies);
  }
  if (config.writes_csv) {
    if (!files.csv) files.csv.emplace(folder(config), catalog_);
    files.csv->write(config, step);
  }
  if (config.writes_events) {
    if (!files.events) files.events.emplace(folder(config), catalog_);
    std::array<std::vector<Figure>, kKindCount> shown;
    for (size_t at = 0; at < kKindCount; ++at)
      shown[at] = shown_figures(config, static_cast<Kind>(at));
    for (const Point& point : step.points) {
      const Series& series = catalog_.series[point.series];
      files.events->add(point, shown[static_cast<size_t>(series.kind)],
                        tag_of(series, point.micro_step, step.rank), '_');
    }
    files.events->end_step(step.number);
  }
}

}  // namespace tensorprobe::monitor
