#include "tensorprobe/trend/anomaly_search.h"

#include <algorithm>
#include <cmath>

namespace tensorprobe::trend {
namespace {

// Anomalies are found out of order, so this many wait to be sorted.
constexpr size_t kMostUnfolded = 200'000;

// msprobe's files have no update ratios, by which the detector knows that a parameter has stopped.
// A parameter whose figures are the same after the step as before it is given a ratio of 0, unless
// the step moved nothing by enough to show in rounded figures.
std::optional<Step> with_update_ratios(const Step& step, const Catalog& catalog) {
  std::map<std::pair<int64_t, std::string_view>, const Point*> before;
  std::vector<std::pair<size_t, double>> changes;
  double most = 0;
  const auto needs_ratio = [&](const Point& point) {
    return catalog.series[point.series].kind == Kind::kUpdated && !point.figures.empty();
  };
  const auto has_ratio = [](const Point& point) {
    return point.figures[Figure::kUpdateRatio].has_value();
  };
  if (std::ranges::any_of(step.points, has_ratio)) return std::nullopt;
  for (const Point& point : step.points) {
    const Series& series = catalog.series[point.series];
    if (series.kind == Kind::kParameter) before[{series.chunk, series.name}] = &point;
    const auto origin =
        needs_ratio(point) ? before.find({series.chunk, series.name}) : before.end();
    if (origin == before.end() || !point.figures[Figure::kNorm]) continue;
    double change = 0;
    point.figures.for_each([&](Figure figure, double value) {
      change = std::max(change, std::abs(value - origin->second->figures[figure].value_or(value)));
    });
    changes.emplace_back(&point - step.points.data(), change);
    most = std::max(most, change);
  }
  if (changes.empty()) return std::nullopt;
  Step completed = step;
  const bool is_telling = most >= 1000 * step.resolution;
  for (const auto& [at, change] : changes)
    completed.points[at].figures.set(Figure::kUpdateRatio, is_telling && change == 0 ? 0 : 1);
  return completed;
}

}  // namespace

AnomalySearch::AnomalySearch(Run& run, const Catalog& catalog, std::optional<Rules> rules,
                             Filter is_wanted)
    : run_(run),
      catalog_(catalog),
      rules_(std::move(rules)),
      is_wanted_(std::move(is_wanted)),
      drift_(catalog) {
  for (const int64_t rank : run.ranks()) {
    if (rules_ || !run.has_anomalies(rank))
      detectors_.try_emplace(rank, catalog, run.source(rank).place.pipeline_stage);
  }
}

void AnomalySearch::keep(std::vector<Anomaly> anomalies) {
  for (Anomaly& anomaly : anomalies) {
    if (is_wanted_(anomaly)) unfolded_.push_back(std::move(anomaly));
  }
  if (unfolded_.size() > kMostUnfolded) fold(unfolded_.size() - kMostUnfolded / 2);
}

void AnomalySearch::fold(size_t count) {
  if (!episodes_) episodes_.emplace(std::min<int64_t>(stride_.value_or(1), INT32_MAX));
  std::ranges::stable_sort(unfolded_, precedes);
  for (size_t at = 0; at < count; ++at) episodes_->add(unfolded_[at]);
  unfolded_.erase(unfolded_.begin(), unfolded_.begin() + static_cast<ptrdiff_t>(count));
}

// With other rules, only drift is kept, since the job saw more of that than the series show.
void AnomalySearch::keep_stored(int64_t last_step) {
  std::vector<Anomaly> stored = run_.anomalies_until(last_step);
  has_stored_drift_ |= std::ranges::count(stored, Rule::kDrift, &Anomaly::rule) > 0;
  std::erase_if(stored, [&](const Anomaly& anomaly) {
    return rules_ && (anomaly.rule != Rule::kDrift || !(*rules_)[Rule::kDrift].is_on);
  });
  keep(std::move(stored));
}

void AnomalySearch::add(std::span<const Step> steps) {
  const int64_t number = steps.front().number;
  if (last_step_) stride_ = std::min(stride_.value_or(INT64_MAX), number - *last_step_);
  last_step_ = number;
  const auto rules_of = [&](int64_t rank) -> const Rules& {
    return rules_ ? *rules_ : run_.source(rank).rules;
  };
  keep_stored(number);
  for (const Step& step : steps) {
    const auto detector = detectors_.find(step.rank);
    if (detector == detectors_.end()) continue;
    const std::optional<Step> completed = with_update_ratios(step, catalog_);
    keep(detector->second.judge(completed ? *completed : step, rules_of(step.rank)));
  }
  if (!rules_of(steps.front().rank)[Rule::kDrift].is_on) return;
  for (Anomaly& anomaly : drift_.judge(steps)) {
    anomaly.pipeline_stage = run_.source(anomaly.rank).place.pipeline_stage;
    if (inferred_drift_.size() < kMostUnfolded) inferred_drift_.push_back(std::move(anomaly));
  }
}

std::vector<Episode> AnomalySearch::finish(int64_t last_step) {
  keep_stored(last_step);
  // The job knew which ranks are replicas, so its word on them stands alone.
  if (!has_stored_drift_) keep(std::move(inferred_drift_));
  fold(unfolded_.size());
  std::vector<Episode> episodes = episodes_->all();
  std::ranges::stable_sort(episodes, precedes, &Episode::first);
  return episodes;
}

}  // namespace tensorprobe::trend
