#include "tensorprobe/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/tally.h"

namespace tensorprobe {
namespace {

// Ranks that communicate are judged side by side, as many as have this many records between them.
constexpr size_t kMostRecordsInMemory = 300'000;

using Process = std::pair<int64_t, int>;

Process process_of(const Location& location) { return {location.rank, location.extra_process}; }

// One rank's step, while it is judged.
struct Hearing {
  Process process;
  std::unique_ptr<StepPair> pair;
  std::unique_ptr<Judge> judge;
};

// Each goes on until it needs another. If all do, the recorded order cannot be the true one.
void judge_side_by_side(std::vector<Hearing>& hearings) {
  for (;;) {
    bool has_advanced = false;
    for (Hearing& hearing : hearings) has_advanced = hearing.judge->advance(false) || has_advanced;
    const auto waiting = std::ranges::find_if(
        hearings, [](const Hearing& hearing) { return !hearing.judge->is_done(); });
    if (waiting == hearings.end()) return;
    if (!has_advanced) waiting->judge->advance(true);
  }
}

bool communicates(const StepPair& pair) {
  return std::ranges::any_of(pair.target.trace().records,
                             [](const Record& record) { return !record.collective.is_null(); });
}

class Comparer {
 public:
  Comparer(const Criteria& criteria, const CompareHooks& hooks)
      : criteria_(criteria), hooks_(hooks), tally_(result_, criteria) {}

  Comparison run(const Path& target, const Path& golden) {
    const std::array<std::optional<Layout>, 2> layouts{chosen_part(target), chosen_part(golden)};
    if (layouts[0] && layouts[1]) {
      if (!criteria_.noise_run.empty()) find_good_run(*layouts[1]);
      Pairing pairing = pair_locations(*layouts[0], *layouts[1]);
      if (pairing.pairs.size() == 1) pairing.pairs[0].target.stack_file = criteria_.stack_file;
      hooks_.on_start(pairing);
      compare_all(pairing);
    }
    result_.verdict = verdict();
    result_.runs = {target, golden};
    return std::move(result_);
  }

 private:
  struct Rank {
    History history;
    History good_history;
    Calibration calibration;  // That of the latest step which the good run has.
  };

  template <typename Result, typename Argument>
  std::optional<Result> attempt(Result (*read)(const Argument&), const Argument& argument) {
    try {
      return read(argument);
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex_);
      add_unreadable({error.what()});
      return std::nullopt;
    }
  }

  std::optional<Layout> chosen_part(const Path& run) {
    std::optional<Layout> layout = attempt(find_layout, run);
    if (layout) add_unreadable(narrow(*layout, criteria_.steps, criteria_.ranks, run));
    return layout && !layout->locations.empty() ? layout : std::nullopt;
  }

  void add_unreadable(const std::vector<std::string>& problems) {
    result_.coverage.unreadable += std::ssize(problems);
    result_.problems.insert(result_.problems.end(), problems.begin(), problems.end());
  }

  void note_steps(std::string_view side, const std::vector<int64_t>& steps) {
    if (steps.empty()) return;
    result_.notes.push_back(
        steps.size() == 1
            ? fmt::format("Step {} is only in the {} and was not compared.", steps[0], side)
            : fmt::format("{} steps, from {} to {}, are only in the {} and were not compared.",
                          steps.size(), steps.front(), steps.back(), side));
  }

  void find_good_run(const Layout& golden) {
    for (LocationPair& places : pair_locations(find_layout(criteria_.noise_run), golden).pairs) {
      good_run_[places.golden.dump_file] = std::move(places.target);
    }
    if (good_run_.empty()) {
      fail("{}: the run for --noise has no step and rank in common with the golden run",
           criteria_.noise_run.string());
    }
  }

  void compare_all(const Pairing& pairing) {
    add_unreadable(pairing.missing_ranks);
    note_steps("target", pairing.target_only_steps);
    note_steps("golden run", pairing.golden_only_steps);
    has_all_steps_ = result_.notes.empty();
    if (pairing.is_by_position)
      result_.notes.emplace_back("The runs' ranks have other numbers, and were paired in order.");
    if (pairing.pairs.empty()) {
      result_.problems.emplace_back("The runs have no step and rank in common.");
    }
    total_ = pairing.pairs.size();
    for (std::span<const LocationPair> rest = pairing.pairs; !rest.empty();) {
      const auto ranks = std::ranges::count(rest, rest[0].target.step,
                                            [](const auto& places) { return places.target.step; });
      compare_step(rest.first(static_cast<size_t>(ranks)));
      rest = rest.subspan(static_cast<size_t>(ranks));
    }
    result_.findings = causes_.ranked();
    const std::vector<Finding> unused = causes_.unused();
    for (const Finding& finding : std::span(unused).first(std::min<size_t>(3, unused.size()))) {
      result_.notes.push_back(
          fmt::format("{}{}{} differs by {} in step {}, but nothing depends on it.", finding.name,
                      finding.module.empty() ? "" : " in module ", finding.module,
                      error_text(finding.error_out), finding.step));
    }
    result_.coverage.ranks = std::ssize(ranks_);
    tally_.conclude();
  }

  void compare_step(std::span<const LocationPair> ranks) {
    // Ranks share their weights, and not every way in which they do is on record.
    const size_t parting = causes_.first_firm();
    Deliveries deliveries;
    std::vector<Hearing> hearings;
    size_t records = 0;
    bool has_any = false;
    for (const LocationPair& places : ranks) {
      std::unique_ptr<StepPair> pair = load(places, criteria_.mappings, [&](double share) {
        hooks_.on_progress((static_cast<double>(done_) + share) / static_cast<double>(total_));
      });
      hooks_.on_progress(static_cast<double>(++done_) / static_cast<double>(total_));
      if (!pair) continue;
      has_any = true;
      note_pairing(*pair);
      result_.level = pair->target.trace().level;
      Rank& rank = ranks_[process_of(places.target)];
      size_t& cause = rank.history.cause;
      cause = cause != kNone && causes_.matters(cause) ? std::min(cause, parting) : parting;
      calibrate(places.golden, rank);
      auto judge = std::make_unique<Judge>(*pair, rank.history,
                                           Court{criteria_, causes_, deliveries}, rank.calibration);
      records += pair->target.size() + pair->golden.size();
      const bool can_wait = communicates(*pair) && records < kMostRecordsInMemory;
      hearings.push_back({process_of(places.target), std::move(pair), std::move(judge)});
      if (can_wait) continue;
      hear(std::exchange(hearings, {}));
      records = 0;
    }
    hear(std::move(hearings));
    if (has_any) ++result_.coverage.steps;
  }

  void hear(std::vector<Hearing> hearings) {
    judge_side_by_side(hearings);
    for (const Hearing& hearing : hearings) {
      if (causes_.size() == 0) note_caveats(ranks_[hearing.process].history, hearing.pair->step);
      tally_.add(*hearing.pair);
      hooks_.on_pair(*hearing.pair);
    }
    // Freeing a large step takes as long as aligning it.
    for (Hearing& hearing : hearings) {
      parallel_for(2, available_cores(), [&](size_t side) {
        if (side == 0) hearing.judge.reset();
        if (side == 1) hearing.pair->cells.clear();
        const Graph freed = std::move(side == 0 ? hearing.pair->target : hearing.pair->golden);
      });
    }
  }

  std::unique_ptr<StepPair> load(const LocationPair& places, const Mappings& mappings,
                                 const StepPair::Progress& progress) {
    std::array<std::optional<Graph>, 2> graphs;
    parallel_for(2, available_cores(), [&](size_t side) {
      if (auto trace = attempt(read_trace, side == 0 ? places.target : places.golden)) {
        graphs[side].emplace(std::move(*trace), side == 0 ? &mappings : nullptr);
      }
    });
    if (!graphs[0] || !graphs[1]) return nullptr;
    for (const std::optional<Graph>& graph : graphs) add_unreadable(graph->trace().problems);
    auto pair = std::make_unique<StepPair>(std::move(*graphs[0]), std::move(*graphs[1]),
                                           places.target, mappings, progress);
    add_unreadable(pair->unreadable_files);
    return pair;
  }

  void calibrate(const Location& golden, Rank& rank) {
    const auto good = good_run_.find(golden.dump_file);
    if (good == good_run_.end()) return;
    const std::unique_ptr<StepPair> pair = load({good->second, golden}, {}, [](double /*done*/) {});
    if (!pair) return;
    if (2 * std::ranges::count(pair->alignment.target_of, kNone) > std::ssize(pair->golden)) {
      note_once(
          has_odd_good_run_,
          "The run for --noise has few records in common with the golden run, and says little.");
    }
    const Criteria plain;
    Causes causes;
    Deliveries deliveries;
    rank.calibration = {};
    Judge judge(*pair, rank.good_history, {plain, causes, deliveries}, rank.calibration, true);
    while (!judge.is_done()) judge.advance(true);
    rank.good_history.cause = rank.good_history.dormant_cause = kNone;
  }

  void note_once(bool& is_noted, std::string note) {
    if (!std::exchange(is_noted, true)) result_.notes.push_back(std::move(note));
  }

  void note_pairing(const StepPair& pair) {
    if (pair.hashes_differently) {
      note_once(has_other_hashes_,
                "No checksums of bfloat16 or fp8 tensors agree, and versions of msprobe hash those "
                "differently, so their statistics were compared instead.");
    }
    const Mappings& mappings = criteria_.mappings;
    if (const std::vector<std::string>& idle = pair.alignment.mapped.idle; !idle.empty()) {
      note_once(
          has_idle_rows_,
          fmt::format("The runs lack {} of the data mapping in step {} on rank {}, such as {}.",
                      counted(std::ssize(idle), "row"), pair.step, pair.rank, idle[0]));
    }
    if (pair.alignment.target_paths.moves.empty() &&
        !(mappings.cells.empty() && mappings.layers.empty())) {
      note_once(has_idle_paths_, "The cell or layer mapping changes no path of the target's.");
    }
  }

  void note_caveats(const History& history, int64_t step) {
    if (history.has_flipped()) {
      note_once(
          has_flipped_,
          fmt::format(
              "Noise changed a discrete choice, first at {}. What depends on that was not judged.",
              history.first_flip()));
    }
    if (history.has_unseen_past() && history.typical_drift() > 0) {
      note_once(has_drifted_,
                fmt::format("The weights differ by about {} when step {} begins, which was taken "
                            "for noise. Record the steps before it to check that.",
                            error_text(history.typical_drift()), step));
    }
  }

  Verdict verdict() const {
    if (!result_.findings.empty()) return Verdict::kDiverged;
    if (!result_.problems.empty()) return Verdict::kInconclusive;
    return has_all_steps_ && tally_.is_all_identical() ? Verdict::kIdentical
                                                       : Verdict::kWithinNoise;
  }

  const Criteria& criteria_;
  const CompareHooks& hooks_;
  Comparison result_;
  Tally tally_;
  Causes causes_;
  std::mutex mutex_;
  std::map<Process, Rank> ranks_;
  std::map<Path, Location> good_run_;  // By the golden run's file.
  size_t done_ = 0;
  size_t total_ = 0;
  bool has_all_steps_ = false;
  bool has_other_hashes_ = false;
  bool has_idle_rows_ = false;
  bool has_idle_paths_ = false;
  bool has_flipped_ = false;
  bool has_drifted_ = false;
  bool has_odd_good_run_ = false;
};

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"identical", "within_noise", "diverged",
                                                   "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

Comparison compare_runs(const Path& target, const Path& golden, const Criteria& criteria,
                        const CompareHooks& hooks) {
  return Comparer(criteria, hooks).run(target, golden);
}

}  // namespace tensorprobe
