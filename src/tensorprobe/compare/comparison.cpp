#include "tensorprobe/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/pairing.h"

namespace tensorprobe {
namespace {

// With a smaller share of the smaller recording matched, a pass would mean little.
constexpr double kLeastInCommon = 0.5;

bool may_come_from_a_peer(const Finding& finding) {
  return finding.kind == FindingKind::kCollective || finding.kind == FindingKind::kUnrecorded ||
         finding.name.starts_with("Distributed.");
}

// Of one step's findings on all ranks, keeps each cause once, earliest first.
std::vector<Finding> across_ranks(std::vector<Finding> findings) {
  std::ranges::stable_sort(findings, {}, &Finding::position);
  std::vector<Finding> causes;
  for (const Finding& finding : findings) {
    const auto explains = [&](const Finding& other) {
      return other.rank != finding.rank && !may_come_from_a_peer(other);
    };
    const auto repeats = [&](const Finding& other) {
      return other.name == finding.name && other.kind == finding.kind;
    };
    if (may_come_from_a_peer(finding) && std::ranges::any_of(findings, explains)) continue;
    if (std::ranges::none_of(causes, repeats)) causes.push_back(finding);
  }
  return causes;
}

class Comparer {
 public:
  explicit Comparer(const CompareHooks& hooks) : hooks_(hooks) {}

  Comparison run(const Path& target, const Path& golden) {
    const std::array<std::optional<Layout>, 2> layouts{attempt(find_layout, target),
                                                       attempt(find_layout, golden)};
    if (layouts[0] && layouts[1]) compare_all(pair_locations(*layouts[0], *layouts[1]));
    result_.verdict = verdict();
    return std::move(result_);
  }

 private:
  struct Results {
    int64_t all = 0;
    int64_t unchecked = 0;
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

  void compare_all(const Pairing& pairing) {
    add_unreadable(pairing.missing_ranks);
    note_steps("target", pairing.target_only_steps);
    note_steps("golden run", pairing.golden_only_steps);
    all_identical_ = result_.notes.empty();
    if (pairing.pairs.empty())
      result_.problems.emplace_back("The runs have no step and rank in common.");

    const std::vector<LocationPair>& pairs = pairing.pairs;
    std::vector<Finding> of_this_step;
    for (size_t index = 0; index < pairs.size(); ++index) {
      const StepPair::Progress progress = [&](double share) {
        hooks_.on_progress((static_cast<double>(index) + share) /
                           static_cast<double>(pairs.size()));
      };
      compare_pair(pairs[index], progress, of_this_step);
      progress(1);
      if (index + 1 < pairs.size() && pairs[index + 1].target.step == pairs[index].target.step)
        continue;
      if (result_.findings.empty())
        result_.findings = across_ranks(std::exchange(of_this_step, {}));
    }
    if (result_.findings.empty()) weigh_unchecked();
    result_.coverage.steps = std::ssize(steps_);
    result_.coverage.ranks = std::ssize(histories_);
  }

  // The gradients of a deep network with kinks are mostly lost in the noise of bfloat16, in any two
  // runs. That alone is a caveat. With the forward pass lost too, nothing is left to pass.
  void weigh_unchecked() {
    const Results& basis = forward_results_.all > 0 ? forward_results_ : backward_results_;
    if (2 * basis.unchecked > basis.all) {
      result_.problems.push_back(fmt::format(
          "Too little could be judged: {} of {} results have no values, or are lost in noise.",
          result_.coverage.unchecked, forward_results_.all + backward_results_.all));
    } else if (2 * backward_results_.unchecked > backward_results_.all) {
      result_.notes.push_back(
          fmt::format("A fault in the backward pass may have gone unseen: {} of {} gradients and "
                      "updates have no values, or are lost in noise.",
                      backward_results_.unchecked, backward_results_.all));
    }
  }

  void compare_pair(const LocationPair& places, const StepPair::Progress& progress,
                    std::vector<Finding>& findings) {
    std::optional<Trace> target;
    std::optional<Trace> golden;
    parallel_for(2, available_cores(), [&](size_t side) {
      (side == 0 ? target : golden) =
          attempt(read_trace, side == 0 ? places.target : places.golden);
    });
    if (!target || !golden) return;
    add_unreadable(target->problems);
    add_unreadable(golden->problems);
    StepPair pair(std::move(*target), std::move(*golden), places.target, progress);
    add_unreadable(pair.unreadable_files);

    History& history = histories_[{places.target.rank, places.target.extra_process}];
    const bool have_parted = !result_.findings.empty();
    std::ranges::move(judge_step(pair, history, have_parted), std::back_inserter(findings));
    if (!have_parted && findings.empty()) note_caveats(history, pair.step);
    steps_.insert(pair.step);
    tally(pair);
    hooks_.on_pair(pair);
  }

  void note_once(bool& is_noted, std::string note) {
    if (!std::exchange(is_noted, true)) result_.notes.push_back(std::move(note));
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

  void tally(const StepPair& pair) {
    const auto compared =
        std::ssize(pair.alignment.golden_of) - std::ranges::count(pair.alignment.golden_of, kNone);
    const auto targets = std::ssize(pair.target);
    const auto goldens = std::ssize(pair.golden);
    Coverage& coverage = result_.coverage;
    coverage.compared += compared;
    coverage.target_only += targets - compared;
    coverage.golden_only += goldens - compared;
    all_identical_ = all_identical_ && compared == targets && compared == goldens;

    int64_t results = 0;
    for (size_t node = 0; node < pair.target.size(); ++node) {
      for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
        results += tally_leaf(pair, port) ? 1 : 0;
      }
    }
    const auto smaller = static_cast<double>(std::min(targets, goldens));
    if (results == 0 || static_cast<double>(compared) < kLeastInCommon * smaller) {
      result_.problems.push_back(
          fmt::format("Too little in common to judge step {}, rank {}: the target has {} records "
                      "and the golden run {}; {} match, with {} comparable results.",
                      pair.step, pair.rank, targets, goldens, compared, results));
    }
  }

  // Returns whether the leaf is a result that was measured.
  bool tally_leaf(const StepPair& pair, Port port) {
    const Leaf& leaf = pair.leaf(port);
    const Cell& cell = pair.cell(port);
    all_identical_ = all_identical_ && (cell.measurement.is_identical || cell.is_garbage);
    if (leaf.tensor == nullptr || cell.outcome == Outcome::kUnmatched) return false;
    ++result_.coverage.by_method[static_cast<size_t>(cell.measurement.method)];
    if (leaf.is_output) {
      const bool is_forward = pair.target[port.node].record->phase == Phase::kForward;
      Results& results = is_forward ? forward_results_ : backward_results_;
      ++results.all;
      if (cell.outcome == Outcome::kUnchecked && !cell.is_garbage) {
        ++results.unchecked;
        ++result_.coverage.unchecked;
      }
    }
    if (leaf.tensor->nan_count > 0 && cell.outcome == Outcome::kPass && !cell.is_garbage) {
      note_once(has_nan_,
                fmt::format("Both runs have NaN in the same places, first in {} in step {}.",
                            pair.target[port.node].record->name, pair.step));
    }
    return leaf.is_output && cell.measurement.is_known();
  }

  Verdict verdict() const {
    if (!result_.findings.empty()) return Verdict::kDiverged;
    if (!result_.problems.empty()) return Verdict::kInconclusive;
    return all_identical_ ? Verdict::kIdentical : Verdict::kWithinNoise;
  }

  const CompareHooks& hooks_;
  Comparison result_;
  std::mutex mutex_;
  std::map<std::pair<int64_t, int>, History> histories_;
  std::set<int64_t> steps_;
  bool all_identical_ = false;
  Results forward_results_;
  Results backward_results_;  // With the updates.
  bool has_flipped_ = false;
  bool has_drifted_ = false;
  bool has_nan_ = false;
};

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"identical", "within_noise", "diverged",
                                                   "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

Comparison compare_runs(const Path& target, const Path& golden, const CompareHooks& hooks) {
  return Comparer(hooks).run(target, golden);
}

}  // namespace tensorprobe
