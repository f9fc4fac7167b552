#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/event_writer.h"
#include "tensorprobe/trend/conversion.h"

namespace tensorprobe::trend {

void write_event_files(const Conversion& conversion, Problems& problems) {
  Catalog catalog;
  Run run(catalog, problems, conversion.naming);
  run.add(conversion.input, conversion.times);
  std::array<Figure, kFigureCount> figures{};
  for (size_t at = 0; at < kFigureCount; ++at) figures[at] = static_cast<Figure>(at);
  std::map<int64_t, std::map<Kind, EventWriter>> writers;
  const auto writer_for = [&](int64_t rank, Kind kind) -> EventWriter& {
    std::map<Kind, EventWriter>& own = writers[rank];
    if (own.contains(kind)) return own.at(kind);
    const Path folder = conversion.output / fmt::format("rank{}", rank) / traits(kind).name;
    make_folders(folder);
    return own.try_emplace(kind, folder, catalog).first->second;
  };
  bool has_points = false;
  while (run.next_number()) {
    for (const Step& step : run.take()) {
      for (const Point& point : step.points) {
        const Series& series = catalog.series[point.series];
        if (!conversion.takes(series.kind)) continue;
        std::string tag = fmt::format("vp{}:{}", series.chunk, series.name);
        if (point.micro_step != kWholeStep) tag += fmt::format(":micro{}", point.micro_step);
        writer_for(step.rank, series.kind).add(point, figures, tag, '/');
        has_points = true;
      }
      for (auto& [kind, writer] : writers[step.rank]) writer.end_step(step.number);
    }
  }
  if (!has_points) conversion.refuse_as_empty(problems);
}

}  // namespace tensorprobe::trend
