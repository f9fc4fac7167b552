#include "tensorprobe/trend/run.h"

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"

namespace tensorprobe::trend {

Run::Run(Catalog& catalog, Problems& problems, Naming naming)
    : catalog_(catalog), naming_(std::move(naming)), reading_{.problems = problems} {}

void Run::add(const Path& path, const TimeRange& times) {
  Discovery found = discover(path, times, reading_);
  if (name_.empty()) {
    name_ = path.string();
  } else if (ranks_.size() == 1) {
    name_ += " and others";
  }

  is_of_single_ranks_ &= found.is_one_rank;
  for (auto& [rank, sources] : found.ranks) ranks_[rank].sources = std::move(sources);
}

bool Run::lacks(const Path& path) const {
  if (!is_of_single_ranks_) return false;
  Problems ignored;
  Reading trial{.problems = ignored};
  const Discovery found = discover(path, {}, trial);
  return found.is_one_rank && !found.ranks.empty() && !ranks_.contains(found.ranks.begin()->first);
}

std::vector<int64_t> Run::ranks() const {
  std::vector<int64_t> numbers;
  numbers.reserve(ranks_.size());
  for (const auto& rank : ranks_) numbers.push_back(rank.first);
  return numbers;
}

bool Run::has_anomalies(int64_t rank) const {
  return std::ranges::any_of(ranks_.at(rank).sources, &Source::has_anomalies);
}

double Run::share_done(int64_t step) const {
  if (ranks_.empty()) return 1;
  const auto& sources = ranks_.begin()->second.sources;
  const auto first = static_cast<double>(sources.front()->first_step);
  const auto last = static_cast<double>(sources.back()->last_step);
  return std::clamp((static_cast<double>(step) - first) / std::max(last - first, 1.0), 0.0, 1.0);
}

void Run::read_ahead(Rank& rank) {
  while (!rank.ahead && rank.current < rank.sources.size()) {
    try {
      rank.ahead = rank.sources[rank.current]->next();
    } catch (const Error& error) {
      reading_.problems.add(error.what());
    }
    const bool has_later = rank.current + 1 < rank.sources.size();
    if (!rank.ahead ||
        (has_later && rank.ahead->number >= rank.sources[rank.current + 1]->first_step)) {
      rank.ahead.reset();
      ++rank.current;
    } else if (rank.ahead->number <= rank.last_number) {
      rank.ahead.reset();
    }
  }
}

std::optional<int64_t> Run::next_number() {
  std::optional<int64_t> least;
  for (auto& [number, rank] : ranks_) {
    read_ahead(rank);
    if (rank.ahead) least = std::min(least.value_or(INT64_MAX), rank.ahead->number);
  }
  return least;
}

std::string Run::renamed(const std::string& name) const {
  return drops_wrappers_ ? bare_name(naming_(name)) : naming_(name);
}

void Run::renumber(Step& step) {
  const Catalog& own = reading_.catalog;
  while (series_.size() < own.series.size()) {
    const Series& series = own.series[series_.size()];
    series_.push_back(catalog_.series.number_of({series.kind, series.chunk, renamed(series.name)}));
  }
  while (forms_.size() < own.forms.size())
    forms_.push_back(catalog_.forms.number_of(own.forms[forms_.size()]));
  for (Point& point : step.points) {
    point.series = series_[point.series];
    point.form = forms_[point.form];
  }
}

std::vector<Step> Run::take() {
  std::vector<Step> steps;
  const std::optional<int64_t> next = next_number();
  if (!next) return steps;
  for (auto& [number, rank] : ranks_) {
    if (rank.ahead && rank.ahead->number == *next) {
      rank.last_number = *next;
      renumber(steps.emplace_back(*std::exchange(rank.ahead, std::nullopt)));
    } else if (rank.missed++ == 0) {
      rank.first_missed = *next;
    }
  }
  return steps;
}

std::vector<Anomaly> Run::anomalies_until(int64_t step) {
  std::vector<Anomaly> anomalies;
  for (auto& [number, rank] : ranks_) {
    for (const auto& source : rank.sources) {
      try {
        if (source->has_anomalies)
          std::ranges::move(source->anomalies_until(step), std::back_inserter(anomalies));
      } catch (const Error& error) {
        reading_.problems.add(error.what());
        source->has_anomalies = false;
      }
    }
  }
  for (Anomaly& anomaly : anomalies) anomaly.series.name = renamed(anomaly.series.name);
  return anomalies;
}

void Run::finish() {
  for (const auto& [number, rank] : ranks_) {
    // The ranks of a job that runs, or was killed, need not have finished the same step.
    if (rank.missed == 1 && rank.first_missed > rank.last_number && rank.last_number >= 0) {
      reading_.notes.insert(fmt::format("Not all ranks of {} have its last step.", name_));
    } else if (rank.missed > 0) {
      reading_.problems.add(fmt::format("{}: rank {} lacks {} that other ranks have, first step {}",
                                        name_, number, counted(rank.missed, "step"),
                                        rank.first_missed));
    }
  }
}

}  // namespace tensorprobe::trend
