#include "tensorprobe/trend/monitor_table.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/csv_names.h"
#include "tensorprobe/monitor/series_reader.h"

namespace tensorprobe::trend {
namespace {

constexpr size_t kTellingSamples = 20;

// The second dialect's rows of modules have no micro-steps, and those of gradients count from 1.
void number_micro_steps(std::span<Point> points, const Catalog& catalog) {
  std::map<uint32_t, int32_t> totals;
  for (Point& point : points) point.micro_step = totals[point.series]++;
  for (Point& point : points) {
    const Stage stage = traits(catalog.series[point.series].kind).stage;
    const bool is_activation =
        stage == Stage::kForward || catalog.series[point.series].kind == Kind::kActivationGradient;
    if (!is_activation && totals[point.series] == 1) point.micro_step = kWholeStep;
  }
}

// A resumed job writes again the steps since its checkpoint.
void keep_last_attempt(std::vector<Point>& points) {
  std::map<std::pair<uint32_t, int32_t>, size_t> places;
  std::vector<Point> kept;
  for (Point& point : points) {
    const auto [place, is_new] = places.try_emplace({point.series, point.micro_step}, kept.size());
    (is_new ? kept.emplace_back() : kept[place->second]) = std::move(point);
  }
  points = std::move(kept);
}

}  // namespace

std::optional<TableName> parse_table_name(const Path& path) {
  const std::string stem = path.stem().string();
  const size_t joint = stem.rfind('_');
  if (path.extension() != ".csv" || joint == std::string::npos) return std::nullopt;
  const std::string_view subject = std::string_view(stem).substr(0, joint);
  std::string_view steps = std::string_view(stem).substr(joint + 1);
  const bool is_second = steps.starts_with("step");
  steps.remove_prefix(is_second ? 4 : 0);
  const size_t dash = steps.find('-');
  const std::optional<int64_t> first = parse_index(steps.substr(0, dash));
  const std::optional<int64_t> last = parse_index(steps.substr(dash + 1));
  const bool is_mixed =
      is_second ? std::ranges::count(kScopes, subject, &Scope::monitor) > 0 : subject == kOtherFile;
  if (dash == std::string_view::npos || !first || !last || (!is_mixed && !parse_kind(subject)))
    return std::nullopt;
  return TableName{path, is_second, is_mixed ? std::nullopt : parse_kind(subject), *first, *last};
}

void Rounding::see(std::string_view number) {
  const size_t mark = std::min(number.find_first_of("eE"), number.size());
  const size_t point = number.find('.');
  int64_t places = point < mark ? static_cast<int64_t>(mark - point - 1) : 0;
  if (number.substr(mark).find('-') == 1) {
    places += std::min<int64_t>(parse_index(number.substr(mark + 2)).value_or(0), 300);
  } else if (mark < number.size()) {
    return;
  }
  places_ = std::max(places_, static_cast<int>(std::min<int64_t>(places, 300)));
  if (samples_.size() < kTellingSamples && !samples_.contains(number)) samples_.emplace(number);
}

// A few short numbers may be short by chance. Then msprobe's default holds.
double Rounding::resolution() const {
  return std::pow(10.0, samples_.size() < kTellingSamples ? -std::max(places_, 6) : -places_);
}

MonitorTable::MonitorTable(const TableName& name, Rounding& rounding, Reading& reading)
    : name_(name),
      reading_(reading),
      table_(name.path),
      step_(table_.required_column({"step"})),
      series_(table_.required_column({"name", "module_name", "param_name"})),
      scope_(name.is_second && !name.kind ? table_.required_column({"scope"})
                                          : FigureTable::kAbsent),
      chunk_(table_.column("vpp_stage")),
      micro_step_(name.is_second ? FigureTable::kAbsent : table_.column("micro_step")),
      shape_(table_.column("shape")),
      dtype_(table_.column("dtype")) {
  if (table_.figure_columns().empty()) table_.required_column({"norm"});
  try {
    index(rounding);
  } catch (const Error& error) {
    reading_.problems.add(error.what());
  }
}

// msprobe's rows of communication begin with a name, and do not fit the header.
bool MonitorTable::is_misplaced() const {
  if (name_.kind || name_.is_second || chunk_ != 0) return false;
  return !parse_number(table_.first_cell()).has_value();
}

void MonitorTable::index(Rounding& rounding) {
  constexpr size_t kRowsInMemory = 1 << 14;
  auto stretch = stretches_.end();
  size_t rows = 0;
  for (size_t start = table_.reader().position(); table_.next();
       start = table_.reader().position()) {
    if (++rows % kRowsInMemory == 0) table_.reader().release_memory();
    if (is_misplaced()) {
      reading_.notes.insert(
          "msprobe's rows of communication were left out, since they do not fit their header.");
      stretch = stretches_.end();
      continue;
    }
    if (table_.is_wider_than_header() && name_.kind)
      table_.refuse("the row has more cells than the header");
    const int64_t step = table_.whole(step_).value_or(-1);
    if (step < 0) table_.refuse("the row has no step");
    if (stretch == stretches_.end() || stretch->first != step)
      stretch = stretches_.emplace(step, std::pair(start, 0));
    ++stretch->second.second;
    if (name_.is_second) continue;
    for (const auto& column : table_.figure_columns()) rounding.see(table_.text(column.first));
  }
}

std::optional<int64_t> MonitorTable::next_step() const {
  return stretches_.empty() ? std::nullopt : std::optional(stretches_.begin()->first);
}

Kind MonitorTable::kind_of_row(Figures& figures) const {
  if (name_.kind) return *name_.kind;
  if (name_.is_second) {
    const auto* scope = std::ranges::find(kScopes, table_.text(scope_), &Scope::name);
    if (scope != kScopes.end()) return scope->kind;
    if (table_.text(scope_).starts_with("comm")) return Kind::kCommunication;
    table_.refuse(fmt::format(R"(there is no scope "{}")", table_.text(scope_)));
  }
  if (figures[Figure::kDirection]) return Kind::kDirection;
  // msprobe applies its ops to the direction, which is a scalar.
  for (const Figure op : {Figure::kMean, Figure::kMax, Figure::kMin, Figure::kNorm}) {
    const double value = figures[op].value_or(-1);
    if (table_.text(shape_) != "[]" || !(value >= 0 && value <= 1)) continue;
    figures = {};
    figures.set(Figure::kDirection, value);
    return Kind::kDirection;
  }
  return Kind::kCommunication;
}

std::optional<Point> MonitorTable::point_of_row() const {
  Point point{.figures = table_.figures()};
  const Shape shape = parse_counts(table_.text(shape_)).value_or(Shape{});
  // msprobe writes NaN for all of an argument that is not a tensor.
  if (table_.text(shape_) == "nan" || std::isnan(point.figures[Figure::kNans].value_or(0)) ||
      std::ranges::count(shape, 0) > 0) {
    return std::nullopt;
  }
  const Kind kind = kind_of_row(point.figures);
  std::string_view name = unguarded(table_.text(series_));
  const std::string ending = fmt::format(".{}", table_.text(scope_));
  if (name_.is_second && name.ends_with(ending)) name.remove_suffix(ending.size());
  const int64_t chunk = std::max<int64_t>(table_.whole(chunk_).value_or(0), 0);
  point.micro_step = static_cast<int32_t>(
      std::clamp<int64_t>(table_.whole(micro_step_).value_or(kWholeStep), kWholeStep, INT32_MAX));
  point.series = reading_.catalog.series.number_of({kind, chunk, std::string(name)});
  point.form = reading_.catalog.forms.number_of({shape, std::string(table_.text(dtype_))});
  return point;
}

void MonitorTable::take(std::vector<Point>& points) {
  constexpr size_t kStepsInMemory = 16;
  std::vector<Point> own;
  const auto end = stretches_.upper_bound(stretches_.begin()->first);
  try {
    for (auto stretch = stretches_.begin(); stretch != end; ++stretch) {
      table_.reader().seek(stretch->second.first);
      for (size_t row = 0; row < stretch->second.second && table_.next(); ++row) {
        if (std::optional<Point> point = point_of_row()) own.push_back(std::move(*point));
      }
    }
    stretches_.erase(stretches_.begin(), end);
  } catch (const Error& error) {
    reading_.problems.add(error.what());
    stretches_.clear();
  }
  name_.is_second ? number_micro_steps(own, reading_.catalog) : keep_last_attempt(own);
  points.insert(points.end(), own.begin(), own.end());
  if (++steps_taken_ % kStepsInMemory == 0) table_.reader().release_memory();
}

}  // namespace tensorprobe::trend
