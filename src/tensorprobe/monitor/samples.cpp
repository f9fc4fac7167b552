#include "tensorprobe/monitor/samples.h"

#include <algorithm>

namespace tensorprobe::monitor {
namespace {

int64_t count_of(const Sample& sample) {
  if (!sample.measure) return sample.count;
  return sample.measure->summary ? sample.measure->summary->count : 0;
}

bool is_finite(const Measure& measure) {
  return !measure.summary || measure.summary->nan_count + measure.summary->inf_count == 0;
}

bool is_split(const Sample& sample) { return sample.spread && !sample.spread->splits.empty(); }

}  // namespace

void Samples::add(Sample sample) {
  const Point& point = sample.point;
  const uint64_t key = uint64_t{point.series} << 32 | static_cast<uint32_t>(point.micro_step);
  const auto [place, is_new] = places_.try_emplace(key, samples_.size());
  if (is_new) {
    samples_.push_back(std::move(sample));
  } else if (catalog_.series[point.series].kind == Kind::kCommunication) {
    addends_.emplace_back(place->second, std::move(sample.measure));
  } else {
    MeasurePtr old = std::exchange(samples_[place->second], std::move(sample)).measure;
    if (old && (!old->is_done || !is_finite(*old))) replaced_.emplace_back(place->second, old);
  }
}

std::vector<Point> Samples::points() {
  for (const auto& [at, old] : std::exchange(replaced_, {})) {
    if (!is_finite(*old)) samples_[at].measure = old;
  }
  std::vector<Point> points;
  points.reserve(samples_.size());
  for (const Sample& sample : samples_) {
    Point& point = points.emplace_back(sample.point);
    point.form = catalog_.forms.number_of(sample.measure ? sample.measure->form : Form{});
    if (sample.measure) sample.measure->fill(point);
  }
  std::map<size_t, int64_t> counts;
  for (const auto& [at, measure] : addends_) {
    if (!measure || !measure->summary) continue;
    int64_t& count = counts.try_emplace(at, count_of(samples_[at])).first->second;
    Point part;
    measure->fill(part);
    merge(points[at], count, part, measure->summary->count);
    count += measure->summary->count;
  }
  for (const auto& [at, count] : counts) {
    points[at].form = catalog_.forms.number_of({{count}, catalog_.forms[points[at].form].dtype});
  }
  return points;
}

Fingerprint Samples::print_of(const Sample& sample, Point& point) {
  const Series& series = catalog_.series[point.series];
  const Summary summary = sample.measure->summary.value_or(Summary{});
  Fingerprint print{.content = sample.measure->content};
  std::ranges::transform(summary.sketch, print.sketch.begin(),
                         [](double sum) { return static_cast<float>(sum); });
  const Kind kind = series.kind == Kind::kUpdated ? Kind::kParameter : series.kind;
  Sketch& last =
      last_sketches_.try_emplace({kind, series.chunk, series.name}, summary.sketch).first->second;
  print.change = sketch_distance(std::exchange(last, summary.sketch), summary.sketch);
  if (series.kind == Kind::kUpdated && (print.change != 0 || sample.has_gradient))
    point.figures.set(Figure::kUpdateRatio, print.change == 0 ? 0 : print.change / summary.norm);
  return print;
}

Letter Samples::compare(std::vector<Point>& points, bool wants_prints) {
  Letter letter;
  Numbered<Ranks> groups;
  const auto numbers_of = [&](const std::vector<Ranks>& all) {
    std::vector<uint32_t> numbers;
    numbers.reserve(all.size());
    for (const Ranks& group : all) numbers.push_back(groups.number_of(group));
    return numbers;
  };
  for (uint32_t at = 0; at < points.size(); ++at) {
    const Sample& sample = samples_[at];
    Point& point = points[at];
    const Series& series = catalog_.series[point.series];
    const bool is_parameter = series.kind == Kind::kParameter || series.kind == Kind::kUpdated;
    const bool is_replica =
        series.kind == Kind::kReduced && sample.spread && !sample.spread->replicas.empty();
    std::optional<Fingerprint> print;
    if ((is_parameter || is_replica) && !point.figures.empty()) print = print_of(sample, point);
    if (!wants_prints) print.reset();
    if (!print && !is_split(sample)) continue;
    letter.holdings.push_back({series,
                               point.micro_step,
                               {at, count_of(sample), point.figures, point.histogram, {}},
                               {},
                               {},
                               print});
    if (!sample.spread) continue;
    letter.holdings.back().splits = numbers_of(sample.spread->splits);
    letter.holdings.back().replicas = numbers_of(sample.spread->replicas);
  }
  for (size_t at = 0; at < groups.size(); ++at) letter.groups.push_back(groups[at]);
  return letter;
}

size_t Samples::make_whole(std::vector<Point>& points, const std::vector<Part>& wholes) {
  for (const Part& whole : wholes) {
    Point& point = points.at(whole.position);
    const Sample& sample = samples_[whole.position];
    point.figures = whole.figures;
    point.histogram = whole.histogram;
    if (!whole.figures[Figure::kNorm]) continue;
    point.form = catalog_.forms.number_of(
        {sample.spread->whole.value_or(Shape{whole.count}), catalog_.forms[point.form].dtype});
  }
  return static_cast<size_t>(std::ranges::count_if(samples_, is_split)) - wholes.size();
}

void Samples::clear() {
  samples_.clear();
  places_.clear();
  addends_.clear();
  replaced_.clear();
}

}  // namespace tensorprobe::monitor
