#include "tensorprobe/monitor/csv_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "tensorprobe/monitor/csv_names.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe::monitor {
namespace {

using Columns = std::vector<std::string>;

void add_column(Columns& columns, std::string_view name) {
  if (std::ranges::count(columns, name) == 0) columns.emplace_back(name);
}

Scope scope_of(Kind kind, Dialect dialect) {
  const std::string_view name = traits(kind).name;
  if (dialect != Dialect::kSecond) return {kind, is_other(kind) ? kOtherFile : name, name};
  const auto* found = std::ranges::find(kScopes, kind, &Scope::kind);
  return found != kScopes.end() ? *found : Scope{kind, name, name};
}

// The points of one step that go into one file.
struct Batch {
  std::vector<const Point*> points;
  std::set<Kind> kinds;
  bool has_micro_steps = false;
};

Columns columns_of(const MonitorConfig& config, std::string_view monitor, const Batch& batch) {
  const bool is_second = config.dialect == Dialect::kSecond;
  Columns columns = is_second ? Columns{"vpp_stage", "step", "module_name", "scope"}
                              : Columns{"vpp_stage", "name", "step"};
  if (is_second ? monitor == "weight_grad" : batch.has_micro_steps)
    add_column(columns, "micro_step");
  for (const Kind kind : batch.kinds) {
    for (const Figure figure : shown_figures(config, kind)) add_column(columns, name_of(figure));
  }
  if (!is_second) columns.insert(columns.end(), {"shape", "dtype"});
  return columns;
}

Number rounded(Figure figure, double value, std::optional<int> digits) {
  if (!digits || !std::isfinite(value)) return value;
  if (figure == Figure::kNans || figure == Figure::kInfs) return static_cast<int64_t>(value);
  return to_double(parse_number(fmt::format("{:.{}f}", value, *digits)).value_or(value));
}

struct Row {
  const MonitorConfig& config;
  const Step& step;
  const Point& point;
  const Series& series;
  const Form& form;
  bool has_chunks;

  void add_cell(CsvRows& rows, std::string_view column) const {
    const bool is_second = config.dialect == Dialect::kSecond;
    if (column == "vpp_stage") return rows.number(is_second && !has_chunks ? -1 : series.chunk);
    if (column == "step") return rows.number(step.number);
    if (column == "name") return rows.text(series.name);
    if (column == "shape") return rows.word(shape_text(form.shape));
    if (column == "dtype") return rows.text(form.dtype);
    const Scope scope = scope_of(series.kind, config.dialect);
    if (column == "scope") return rows.word(scope.name);
    if (column == "module_name") {
      const std::string ending = fmt::format(".{}", scope.name);
      const bool lacks_ending = scope.monitor == "optimizer" && !series.name.ends_with(ending);
      return rows.text(lacks_ending ? series.name + ending : series.name);
    }
    const bool is_whole = point.micro_step == kWholeStep;
    if (column != "micro_step" || (is_whole && !is_second)) return rows.word("");
    // The second dialect counts the micro-steps that are done.
    rows.number(is_whole ? std::max<int64_t>(config.micro_steps, 1)
                         : int64_t{point.micro_step} + (is_second ? 1 : 0));
  }
};

}  // namespace

std::vector<Figure> shown_figures(const MonitorConfig& config, Kind kind) {
  using enum Figure;
  switch (kind) {
    case Kind::kWeightRank:
      return {kStableRank, kKernelNorm};
    case Kind::kAttention:
      return {kEntropy, kSoftmaxMax};
    case Kind::kRouterWeights:
      return {kRouterSimilarity};
    case Kind::kRouterLogits:
      return {kExpertEntropy};
    case Kind::kDirection:
      return {kDirection};
    case Kind::kSigns:
      return {kSimilarity};
    default:
      std::vector<Figure> figures = config.ops_of(kind);
      if (kind == Kind::kUpdated) figures.push_back(kUpdateRatio);
      return figures;
  }
}

// A file that grows. It keeps the rows that it had, and widens them to fit new columns.
class CsvWriter::Table {
 public:
  Table(const Path& path, const Columns& wanted) : path_(path), file_(path) {
    CsvRows rows;
    const auto add_row = [&](const Columns& cells) {
      for (size_t at = 0; at < columns_.size(); ++at) rows.word(at < cells.size() ? cells[at] : "");
      rows.end_row();
      file_.write(rows.bytes());
      rows.clear();
    };
    const auto begin = [&](const Columns& known) {
      columns_ = known;
      for (const std::string& column : wanted) add_column(columns_, column);
      add_row(columns_);
    };
    if (path_exists(path)) {
      read_csv(
          path, [&](const Columns& cells) { columns_.empty() ? begin(cells) : add_row(cells); },
          LastLine::kMayBeTorn);
    }
    if (columns_.empty()) begin({});
    for (const std::string& column : columns_) figures_.push_back(parse_figure(column));
    file_.commit();
  }

  bool suits(const Path& path, const Columns& wanted) const {
    return path == path_ && std::ranges::all_of(wanted, [&](const std::string& column) {
             return std::ranges::count(columns_, column) > 0;
           });
  }

  void add(const Row& row, CsvRows& rows) const {
    for (size_t at = 0; at < columns_.size(); ++at) {
      if (!figures_[at]) {
        row.add_cell(rows, columns_[at]);
      } else if (const std::optional<double> value = row.point.figures[*figures_[at]]) {
        rows.number(rounded(*figures_[at], *value, row.config.digits));
      } else {
        rows.word("");
      }
    }
    rows.end_row();
  }

  void write(std::string_view bytes) {
    file_.write(bytes);
    file_.flush();
  }

 private:
  Path path_;
  AtomicFile file_;
  Columns columns_;
  std::vector<std::optional<Figure>> figures_;
};

CsvWriter::CsvWriter(Path folder, const Catalog& catalog)
    : folder_(std::move(folder)), catalog_(catalog) {}

CsvWriter::~CsvWriter() = default;

void CsvWriter::write(const MonitorConfig& config, const Step& step) {
  std::map<std::string_view, Batch> batches;
  bool has_chunks = false;
  for (const Point& point : step.points) {
    const Series& series = catalog_.series[point.series];
    Batch& batch = batches[scope_of(series.kind, config.dialect).monitor];
    batch.points.push_back(&point);
    batch.kinds.insert(series.kind);
    batch.has_micro_steps |= point.micro_step != kWholeStep;
    has_chunks |= series.chunk > 0;
  }
  const int64_t first = step.number - step.number % config.steps_per_file;
  const std::string ending =
      fmt::format("_{}{}-{}.csv", config.dialect == Dialect::kSecond ? "step" : "", first,
                  first + (config.steps_per_file - 1));
  CsvRows rows;
  for (const auto& [monitor, batch] : batches) {
    const Path path = folder_ / (std::string(monitor) + ending);
    const Columns columns = columns_of(config, monitor, batch);
    std::unique_ptr<Table>& table = tables_[monitor];
    if (!table || !table->suits(path, columns)) table = std::make_unique<Table>(path, columns);
    rows.clear();
    for (const Point* point : batch.points) {
      table->add({config, step, *point, catalog_.series[point->series], catalog_.forms[point->form],
                  has_chunks},
                 rows);
    }
    table->write(rows.bytes());
  }
}

}  // namespace tensorprobe::monitor
