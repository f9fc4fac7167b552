#include "tensorprobe/trend/trend.h"

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/anomaly_file.h"
#include "tensorprobe/monitor/rank_folder.h"
#include "tensorprobe/trend/anomaly_search.h"
#include "tensorprobe/trend/coverage.h"
#include "tensorprobe/trend/parting.h"
#include "tensorprobe/trend/signs.h"

namespace tensorprobe::trend {
namespace {

constexpr size_t kMostFindings = 1000;
constexpr int64_t kLeastStepsForSpikes = 3;

// The rules need a size, or a sign of NaN.
bool can_be_judged(const Point& point) {
  using enum Figure;
  bool can = false;
  point.figures.for_each(
      [&](Figure figure, double /*value*/) { can |= figure <= kInfs || figure >= kUpdateRatio; });
  return can;
}

class Walk {
 public:
  Walk(const Request& request, Trend& trend)
      : request_(request),
        trend_(trend),
        parting_(trend.catalog, request.tolerance),
        signs_(trend.catalog, trend.problems) {
    open_runs();
    const auto is_wanted = [&request](const Anomaly& anomaly) {
      return anomaly.step >= request.first_step &&
             (!request.is_wanted || request.is_wanted(anomaly.series.name));
    };
    bool has_many_ranks = false;
    for (Run& run : runs_) {
      if (runs_.size() == 2) run.drop_wrappers();
      searches_.emplace_back(run, trend.catalog, request.rules, is_wanted);
      trend.runs.push_back({run.name(), run.ranks()});
      has_many_ranks |= run.ranks().size() > 1;
    }
    if (request.most_cells > 0)
      trend.charts.emplace(trend.catalog, request.most_cells, has_many_ranks);
  }

  void read(const std::function<void(double)>& progress) {
    while (true) {
      std::optional<int64_t> number;
      for (Run& run : runs_) {
        if (const auto own = run.next_number()) number = std::min(number.value_or(*own), *own);
      }
      if (!number || *number > request_.last_step) return;
      read_step(*number);
      progress(runs_.front().share_done(*number));
    }
  }

  void conclude() {
    for (size_t at = 0; at < runs_.size(); ++at) conclude_run(at);
    std::ranges::stable_sort(
        trend_.findings, precedes,
        [](const TrendFinding& it) -> auto& { return it.episode.first; });
    if (trend_.findings.size() > kMostFindings) {
      trend_.notes.push_back(fmt::format("Of {} anomalies, the first {} are listed.",
                                         trend_.findings.size(), kMostFindings));
      trend_.findings.resize(kMostFindings);
    }
    trend_.series = std::ranges::count(is_seen_, true);
    const bool have_parted = runs_.size() == 2 && conclude_pair();
    if (have_parted) {
      trend_.verdict = Verdict::kDiverged;
    } else if (!trend_.findings.empty()) {
      trend_.verdict = Verdict::kAnomalous;
    } else if (trend_.problems.count() == 0) {
      trend_.verdict = runs_.size() == 2 ? Verdict::kWithinNoise : Verdict::kClean;
    }
  }

 private:
  void open_runs() {
    for (const Path& path : request_.paths) {
      // The shell's monitor_output/* has these among the ranks.
      const bool is_beside = path.filename() == kAnomalyFolder || path.filename() == kEarlierRuns;
      if (is_beside && request_.paths.size() > 1) continue;
      if (runs_.empty() || !runs_.back().lacks(path)) {
        if (runs_.size() == 2)
          fail("{}: that is a third run, and trend takes one or two", path.string());
        runs_.emplace_back(trend_.catalog, trend_.problems, request_.naming);
      }
      runs_.back().add(path);
    }
    if (runs_.empty()) fail("{}: no series here", request_.paths.front().string());
  }

  void drop_unwanted(Step& step) {
    const Numbered<Series>& all = trend_.catalog.series;
    while (is_wanted_.size() < all.size())
      is_wanted_.push_back(!request_.is_wanted || request_.is_wanted(all[is_wanted_.size()].name));
    std::erase_if(step.points, [&](const Point& point) { return !is_wanted_[point.series]; });
  }

  void count(size_t run, std::span<const Step> steps) {
    RunFacts& facts = trend_.runs[run];
    facts.last_step = steps.front().number;
    if (facts.steps++ == 0) facts.first_step = facts.last_step;
    is_seen_.resize(trend_.catalog.series.size());
    for (const Step& step : steps) {
      for (const Point& point : step.points) is_seen_[point.series] = true;
      for (const Point& point : step.points) coverage_[run].add(point, trend_.catalog);
      judged_[run] += std::ranges::count_if(step.points, can_be_judged);
    }
  }

  void read_step(int64_t number) {
    std::array<std::vector<Step>, 2> steps;
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (runs_[run].next_number() != number) continue;
      steps[run] = runs_[run].take();
      // The rules need all series, and the steps before those that are asked for.
      searches_[run].add(steps[run]);
    }
    if (number < request_.first_step) return;
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (Step& step : steps[run]) drop_unwanted(step);
      if (!steps[run].empty()) count(run, steps[run]);
    }
    if (trend_.charts) trend_.charts->begin_step(number);
    if (runs_.size() == 2) compare(steps[0], steps[1]);
    if (!trend_.charts) return;
    for (uint8_t run = 0; run < 2; ++run) {
      if (!steps[run].empty()) trend_.charts->add(run, steps[run]);
    }
    trend_.charts->end_step();
  }

  bool are_single() const {
    return trend_.runs[0].ranks.size() == 1 && trend_.runs[1].ranks.size() == 1;
  }

  void compare(std::vector<Step>& targets, const std::vector<Step>& goldens) {
    std::vector<RankGaps> ranks;
    for (const Step& golden : goldens) trend_.golden_only += std::ssize(golden.points);
    for (Step& target : targets) {
      const auto golden =
          are_single() ? goldens.begin() : std::ranges::find(goldens, target.rank, &Step::rank);
      if (golden == goldens.end()) {
        trend_.target_only += std::ssize(target.points);
        continue;
      }
      const Source& source = runs_[0].source(target.rank);
      const Path& other_signs = runs_[1].source(golden->rank).signs;
      if (!source.signs.empty() && !other_signs.empty())
        signs_.add(source.signs, other_signs, target);
      drop_unwanted(target);
      Gaps gaps = gaps_between(target, *golden, trend_.catalog);
      trend_.compared += std::ssize(gaps.pairs);
      trend_.target_only += gaps.target_only;
      trend_.golden_only += gaps.golden_only - std::ssize(golden->points);
      unpaired_ += std::min(gaps.target_only, gaps.golden_only);
      if (trend_.charts) trend_.charts->add(target.rank, gaps);
      ranks.push_back({&target, source.place.pipeline_stage, std::move(gaps)});
    }
    parting_.add(ranks);
  }

  void conclude_run(size_t at) {
    Run& run = runs_[at];
    RunFacts& facts = trend_.runs[at];
    for (Episode& episode : searches_[at].finish(request_.last_step))
      trend_.findings.push_back({kind_of(episode.first.rule), std::move(episode), at});
    run.finish();
    facts.intervals = run.reading().intervals;
    for (const std::string& note : run.reading().notes) {
      if (std::ranges::count(trend_.notes, note) == 0) trend_.notes.push_back(note);
    }
    const bool is_narrowed =
        request_.is_wanted || request_.first_step > 0 || request_.last_step < INT64_MAX;
    if (judged_[at] == 0) {
      trend_.problems.add(fmt::format("{}: it has no norms or other figures to judge{}", facts.name,
                                      is_narrowed ? " in the steps and series asked for" : ""));
    } else if (runs_.size() == 1 && facts.steps < kLeastStepsForSpikes && !is_narrowed) {
      trend_.notes.push_back(
          fmt::format("Spikes cannot be found in fewer than {} steps.", kLeastStepsForSpikes));
    }
    if (runs_.size() == 1 && judged_[at] > 0 && !is_narrowed)
      std::ranges::move(coverage_[at].notes(trend_.catalog), std::back_inserter(trend_.notes));
    if (runs_.size() == 1) trend_.compared = judged_[at];
  }

  // True if they part.
  bool conclude_pair() {
    const RunFacts& target = trend_.runs[0];
    const RunFacts& golden = trend_.runs[1];
    if (!are_single() && target.ranks != golden.ranks) {
      trend_.problems.add(fmt::format("{} and {} do not have the same ranks ({} and {})",
                                      target.name, golden.name, target.ranks.size(),
                                      golden.ranks.size()));
    }
    if (trend_.compared <= unpaired_) {
      trend_.problems.add(fmt::format(
          "{} and {} have too few steps and series in common; if names differ, give a --mapping",
          target.name, golden.name));
    } else if (trend_.target_only + trend_.golden_only > 0) {
      trend_.notes.push_back(
          fmt::format("Steps, series or ranks that one run lacks were not compared: {} of the "
                      "target, and {} of "
                      "the golden run.",
                      counted(trend_.target_only, "point"), trend_.golden_only));
    }
    trend_.similarities = signs_.write(request_.output);
    std::vector<TrendFinding> both;
    for (const auto& [kind, place] :
         {std::pair("parting", parting_.parting()), std::pair("signs", signs_.suspect())}) {
      if (place) both.push_back({kind, {*place, place->step, 0, {place->rank}}, std::nullopt});
    }
    std::ranges::stable_sort(both, {},
                             [](const TrendFinding& it) { return it.episode.first.step; });
    trend_.findings.insert(trend_.findings.begin(), both.begin(), both.end());
    if (!parting_.parting() && trend_.compared > 0)
      trend_.notes.insert(trend_.notes.begin(), parting_.agreement());
    return !both.empty();
  }

  const Request& request_;
  Trend& trend_;
  std::deque<Run> runs_;
  std::deque<AnomalySearch> searches_;
  PartingSearch parting_;
  SignComparison signs_;
  std::vector<bool> is_wanted_;
  std::vector<bool> is_seen_;
  std::array<Coverage, 2> coverage_;
  std::array<int64_t, 2> judged_{};
  int64_t unpaired_ = 0;  // Points that each run has in a common step, and the other lacks.
};

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  constexpr std::array<std::string_view, 5> kNames{"clean", "anomalous", "within_noise", "diverged",
                                                   "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

std::unique_ptr<Trend> find_trend(const Request& request,
                                  const std::function<void(double)>& progress) {
  auto trend = std::make_unique<Trend>();
  Walk walk(request, *trend);
  walk.read(progress);
  walk.conclude();
  return trend;
}

}  // namespace tensorprobe::trend
