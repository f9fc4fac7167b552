#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/table/database.h"
#include "tensorprobe/trend/conversion.h"
#include "tensorprobe/trend/dump_figures.h"

namespace tensorprobe::trend {
namespace {

constexpr std::string_view kSchema = R"(
BEGIN;
CREATE TABLE monitoring_targets (target_id INTEGER PRIMARY KEY, target_name TEXT NOT NULL,
  vpp_stage INTEGER NOT NULL, micro_step INTEGER NOT NULL);
CREATE TABLE monitoring_metrics (metric_id INTEGER PRIMARY KEY, metric_name TEXT NOT NULL);
CREATE TABLE monitoring_tags (tag_id INTEGER PRIMARY KEY, tag_name TEXT NOT NULL,
  category TEXT NOT NULL, metric_id INTEGER NOT NULL);
CREATE TABLE tag_target_mapping (tag_id INTEGER NOT NULL, target_id INTEGER NOT NULL,
  PRIMARY KEY (tag_id, target_id));
CREATE TABLE trend_data (rank INTEGER NOT NULL, step INTEGER NOT NULL, target_id INTEGER NOT NULL,
  metric_id INTEGER NOT NULL, PRIMARY KEY (rank, step, target_id, metric_id)) WITHOUT ROWID;
CREATE TABLE global_stats (max_rank INTEGER, min_step INTEGER, max_step INTEGER);
)";

// The viewer's limits.
double clamped(double value) {
  constexpr double kLimit = 1e9;
  return std::isinf(value) ? std::copysign(kLimit + 1, value) : std::clamp(value, -kLimit, kLimit);
}

// The words by which the viewer filters: each part of the name, with the number that follows it.
std::vector<std::pair<std::string, std::string_view>> tags_of(std::string_view name) {
  std::vector<std::pair<std::string, std::string_view>> tags;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    if (parse_index(part) && !tags.empty()) {
      auto& [tag, category] = tags.back();
      category = tag.starts_with("input") || tag.starts_with("output") ? "index" : "layer";
      tag.append(".").append(part);
    } else if (!part.empty()) {
      tags.emplace_back(part, "module");
    }
  }
  return tags;
}

struct Target {
  std::string name;
  int64_t chunk = 0;
  int64_t micro_step = 0;

  auto operator<=>(const Target&) const = default;  // NOLINT(modernize-use-nullptr)
};

class ViewerDatabase {
 public:
  explicit ViewerDatabase(const Path& path)
      : draft_(path), database_(draft_.path(), Database::Access::kExtend) {
    // A draft that fails is thrown away whole.
    database_.execute(fmt::format("PRAGMA journal_mode = OFF; {}", kSchema));
  }

  // The metric is a word of ours.
  void add(int64_t rank, int64_t step, std::string_view metric, const Target& target,
           const Figures& figures) {
    const uint32_t metric_id = metrics_.number_of(std::string(metric)) + 1;
    const uint32_t target_id = targets_.number_of(target) + 1;
    uses_.emplace(metric_id, target_id);
    std::string columns;
    std::string marks;
    figures.for_each([&](Figure figure, double /*value*/) {
      if (columns_.insert(figure).second)
        database_.execute(fmt::format(R"(ALTER TABLE trend_data ADD "{}" REAL)", name_of(figure)));
      figures_[metric_id].insert(figure);
      columns.append(", ").append(name_of(figure));
      marks += ", ?";
    });
    Statement& row = statement(
        fmt::format("INSERT OR REPLACE INTO trend_data (rank, step, target_id, metric_id{}) VALUES "
                    "(?, ?, ?, ?{})",
                    columns, marks));
    row.integer(rank).integer(step).integer(target_id).integer(metric_id);
    figures.for_each([&](Figure /*figure*/, double value) {
      std::isnan(value) ? row.null() : row.real(clamped(value));
    });
    row.run();
  }

  void commit(const Conversion& conversion, const Problems& problems) {
    if (uses_.empty()) conversion.refuse_as_empty(problems);
    database_.execute(
        "INSERT INTO global_stats SELECT max(rank), min(step), max(step) FROM trend_data");
    for (uint32_t id = 1; id <= metrics_.size(); ++id) {
      const std::string& metric = metrics_[id - 1];
      statement("INSERT INTO monitoring_metrics VALUES (?, ?)").integer(id).text(metric).run();
      std::string names;
      for (const Figure figure : figures_[id])
        names.append(names.empty() ? "" : ",").append(name_of(figure));
      database_.execute(
          fmt::format("ALTER TABLE global_stats ADD {0} TEXT; UPDATE global_stats SET {0} = '{1}'",
                      metric, names));
    }
    for (uint32_t id = 1; id <= targets_.size(); ++id) {
      const Target& target = targets_[id - 1];
      Statement& row = statement("INSERT INTO monitoring_targets VALUES (?, ?, ?, ?)");
      row.integer(id).text(target.name).integer(target.chunk).integer(target.micro_step).run();
    }
    add_tags();
    database_.commit();
    draft_.commit();
  }

 private:
  Statement& statement(const std::string& sql) {
    return statements_.try_emplace(sql, database_, sql).first->second;
  }

  void add_tags() {
    Numbered<std::tuple<std::string, std::string_view, uint32_t>> tags;
    for (const auto& [metric, target] : uses_) {
      for (const auto& [tag, category] : tags_of(targets_[target - 1].name)) {
        const uint32_t id = tags.number_of({tag, category, metric}) + 1;
        Statement& row = statement("INSERT OR IGNORE INTO monitoring_tags VALUES (?, ?, ?, ?)");
        row.integer(id).text(tag).text(category).integer(metric).run();
        statement("INSERT OR IGNORE INTO tag_target_mapping VALUES (?, ?)")
            .integer(id)
            .integer(target)
            .run();
      }
    }
  }

  AtomicFile draft_;
  Database database_;
  std::map<std::string, Statement> statements_;
  Numbered<std::string> metrics_;
  Numbered<Target> targets_;
  std::set<std::pair<uint32_t, uint32_t>> uses_;
  std::set<Figure> columns_;
  std::map<uint32_t, std::set<Figure>> figures_;
};

template <typename Visit>
void for_each_point(const Conversion& conversion, Problems& problems, Visit visit) {
  Catalog catalog;
  Run run(catalog, problems, conversion.naming);
  run.add(conversion.input, conversion.times);
  while (run.next_number()) {
    for (const Step& step : run.take()) {
      for (const Point& point : step.points) {
        const Series& series = catalog.series[point.series];
        if (conversion.takes(series.kind) && !point.figures.empty()) visit(step, series, point);
      }
    }
  }
}

// A record's name without its direction and its counter, and the counter.
Target stem_of(const Record& record) {
  Target stem{record.name};
  for (int part = 0; part < 2 && stem.name.find('.') != std::string::npos; ++part) {
    const size_t dot = stem.name.rfind('.');
    const std::string_view last = std::string_view(stem.name).substr(dot + 1);
    const std::optional<int64_t> counter = parse_index(last);
    if (!counter && last != "forward" && last != "backward" && last != "parameters_grad") break;
    stem.micro_step = counter.value_or(stem.micro_step);
    stem.name.resize(dot);
  }
  return stem;
}

std::string_view metric_of(const Record& record) {
  if (record.kind == RecordKind::kParameterGradients) return "parameters_grad";
  if (record.is_gradient) return "backward";
  return record.is_recompute ? "recompute" : "forward";
}

}  // namespace

void write_monitor_database(const Conversion& conversion, bool counts_micro_steps,
                            Problems& problems) {
  int64_t micro_steps = 1;
  if (counts_micro_steps) {
    Problems ignored;
    for_each_point(conversion, ignored, [&](const Step&, const Series&, const Point& point) {
      micro_steps = std::max(micro_steps, int64_t{point.micro_step} + 1);
    });
  }
  ViewerDatabase database(conversion.output);
  for_each_point(
      conversion, problems, [&](const Step& step, const Series& series, const Point& point) {
        const int64_t micro_step = std::max(point.micro_step, 0);
        if (step.number >= INT64_MAX / micro_steps)
          fail("{}: step {} is too large to count its micro-steps", conversion.input.string(),
               step.number);
        database.add(
            step.rank, counts_micro_steps ? step.number * micro_steps + micro_step : step.number,
            traits(series.kind).name,
            {series.name, series.chunk, counts_micro_steps ? 0 : micro_step}, point.figures);
      });
  database.commit(conversion, problems);
}

void write_dump_database(const Conversion& conversion, Problems& problems) {
  const Layout layout = find_layout(conversion.input);
  ViewerDatabase database(conversion.output);
  for (const Location& location : layout.locations) {
    const auto trace =
        location.extra_process == 0 ? read_dumped_step(location, problems) : std::nullopt;
    if (!trace) continue;
    for_each_dumped_tensor(*trace, [&](const DumpedTensor& dumped) {
      Target target = stem_of(dumped.record);
      target.name = conversion.naming(target.name + "." + dumped.leaf.slot);
      database.add(location.rank, location.step, metric_of(dumped.record), target, dumped.figures);
    });
  }
  database.commit(conversion, problems);
}

}  // namespace tensorprobe::trend
