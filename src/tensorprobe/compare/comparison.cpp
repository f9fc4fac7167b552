#include "tensorprobe/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/cluster/digest.h"
#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/compare/testimony_json.h"
#include "tensorprobe/compare/trial.h"

namespace tensorprobe {
namespace {

// Makes the answer out of what the steps have shown.
class Comparer {
 public:
  Comparer(const Docket& docket, const Criteria& criteria)
      : docket_(docket), criteria_(criteria), tally_(result_, criteria) {
    result_.problems = docket.unreadable;
    result_.coverage.unreadable = std::ssize(docket.unreadable);
    if (docket.pairing) note_pairing(*docket.pairing);
  }

  void add(std::span<const Case> cases, const Trial::Minutes& minutes, bool has_causes) {
    for (size_t rank = 0; rank < cases.size(); ++rank) {
      const Testimony& testimony = minutes.testimonies[rank];
      if (!has_causes) tally_.add(testimony.caveats);
      tally_.add(testimony.count, testimony.step);
      ++result_.cases;
      if (!testimony.was_read) continue;
      result_.recalled += testimony.was_recalled ? 1 : 0;
      result_.level = testimony.level;
      world_size_ = std::max(world_size_, testimony.world_size);
      ranks_.insert(cases[rank].process());
      for (const Location& location : cases[rank].places.merged[0])
        ranks_.emplace(location.rank, 0);
    }
    if (std::ranges::any_of(minutes.testimonies, &Testimony::was_read)) ++result_.coverage.steps;
    if (!minutes.unsettled_rank) return;
    result_.problems.push_back(fmt::format(
        "In step {}, what the ranks sent each other could not be traced, as on rank {}. "
        "Compare fewer of them, with --rank.",
        cases[0].places.target.step, *minutes.unsettled_rank));
  }

  // One process is given a folder, which may well have some ranks by design. A crew may lack a
  // node, and with it the same ranks of both runs.
  void miss_unseen_ranks() {
    const Pairing& pairing = *docket_.pairing;
    if (result_.is_merged || pairing.extent == Extent::kRank || pairing.is_by_position ||
        !criteria_.ranks.empty())
      return;
    const std::set<int64_t>& seen = docket_.ranks;
    const int64_t unseen = world_size_ - std::distance(seen.begin(), seen.lower_bound(world_size_));
    if (unseen <= 0) return;
    int64_t first = 0;
    while (seen.contains(first)) ++first;
    result_.coverage.unreadable += unseen;
    result_.problems.push_back(fmt::format(
        "No worker sees {} of the job's {}, such as rank {}. If only some were recorded, name "
        "those with --rank.",
        unseen, counted(world_size_, "rank"), first));
  }

  Comparison conclude(const Causes& causes, const Path& target, const Path& golden) {
    result_.findings = causes.ranked();
    const std::vector<Finding> unused = causes.unused();
    for (const Finding& finding : std::span(unused).first(std::min<size_t>(3, unused.size()))) {
      result_.notes.push_back(
          fmt::format("{}{}{} differs by {} in step {}, but nothing depends on it.", finding.name,
                      finding.module.empty() ? "" : " in module ", finding.module,
                      error_text(finding.error_out), finding.step));
    }
    result_.coverage.ranks = std::ssize(ranks_);
    tally_.conclude();
    result_.verdict = verdict();
    result_.runs = {target, golden};
    return std::move(result_);
  }

 private:
  void note_steps(std::string_view side, const std::vector<int64_t>& steps) {
    if (steps.empty()) return;
    result_.notes.push_back(
        steps.size() == 1
            ? fmt::format("Step {} is only in the {} and was not compared.", steps[0], side)
            : fmt::format("{} steps, from {} to {}, are only in the {} and were not compared.",
                          steps.size(), steps.front(), steps.back(), side));
  }

  void note_pairing(const Pairing& pairing) {
    note_steps("target", pairing.target_only_steps);
    note_steps("golden run", pairing.golden_only_steps);
    result_.is_merged = std::ranges::any_of(pairing.pairs, &LocationPair::is_merged);
    // Merging leaves records out.
    may_be_identical_ = result_.notes.empty() && !result_.is_merged;
    if (pairing.is_by_position)
      result_.notes.emplace_back("The runs' ranks have other numbers, and were paired in order.");
    if (pairing.pairs.empty()) {
      result_.problems.emplace_back("The runs have no step and rank in common.");
    }
  }

  Verdict verdict() const {
    if (!result_.findings.empty()) return Verdict::kDiverged;
    if (!result_.problems.empty()) return Verdict::kInconclusive;
    return may_be_identical_ && tally_.is_all_identical() ? Verdict::kIdentical
                                                          : Verdict::kWithinNoise;
  }

  const Docket& docket_;
  const Criteria& criteria_;
  Comparison result_;
  Tally tally_;
  std::set<Process> ranks_;
  int64_t world_size_ = 0;
  bool may_be_identical_ = false;
};

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"identical", "within_noise", "diverged",
                                                   "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

Comparison compare_runs(const Path& target, const Path& golden, const Criteria& criteria,
                        const CompareHooks& hooks) {
  Crew alone;
  return compare_runs(alone, {}, target, golden, criteria, hooks);
}

Comparison compare_runs(Crew& crew, const Path& output, const Path& target, const Path& golden,
                        const Criteria& criteria, const CompareHooks& hooks) {
  const std::string rules = crew.is_launched() ? rules_of(criteria) : "";
  if (crew.count() > 1) {
    const std::string chosen = to_wire(std::tie(criteria.steps, criteria.ranks));
    crew.agree_on("options and mappings", "the digest " + digest_of(rules + chosen).substr(0, 12));
  }
  const Docket docket = draw_up_docket(crew, target, golden, criteria);
  if (docket.pairing) hooks.on_start(*docket.pairing);

  const FinishedWork work(crew, output, "compare", rules);
  const auto own = std::ranges::count(docket.cases, crew.number(), &Case::worker);
  Bench bench(crew, work, criteria, hooks, static_cast<size_t>(own));
  Trial trial(crew, bench);
  Comparer comparer(docket, criteria);
  for (auto first = docket.cases.begin(); first != docket.cases.end();) {
    const auto end = std::find_if(first, docket.cases.end(), [&](const Case& subject) {
      return subject.places.target.step != first->places.target.step;
    });
    const std::span cases(std::exchange(first, end), end);
    const Trial::Minutes minutes = trial.try_step(cases);
    if (crew.is_leader()) comparer.add(cases, minutes, trial.causes().size() > 0);
  }
  if (!crew.is_leader()) return {};
  if (crew.count() > 1 && docket.pairing) comparer.miss_unseen_ranks();
  return comparer.conclude(trial.causes(), target, golden);
}

}  // namespace tensorprobe
