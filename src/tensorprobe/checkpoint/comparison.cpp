#include "tensorprobe/checkpoint/comparison.h"

#include <fnmatch.h>

#include <algorithm>
#include <atomic>
#include <set>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/formats.h"
#include "tensorprobe/checkpoint/mindspore.h"
#include "tensorprobe/checkpoint/model_state.h"
#include "tensorprobe/checkpoint/name_pairing.h"
#include "tensorprobe/checkpoint/pair_judge.h"
#include "tensorprobe/checkpoint/value_pairing.h"

namespace tensorprobe::checkpoint {
namespace {

// More would only wait for the disk, and each has its own tiles.
constexpr int kMostThreads = 8;

std::unique_ptr<const Checkpoint> open(const Path& path, const Request& request, Result& result) {
  try {
    auto checkpoint = std::make_unique<Checkpoint>(open_checkpoint(path));
    find_model(*checkpoint, request.compares_all);
    std::ranges::copy(checkpoint->problems, std::back_inserter(result.problems));
    std::ranges::copy(checkpoint->notes, std::back_inserter(result.notes));
    result.coverage.unreadable += std::ssize(checkpoint->problems);
    return checkpoint;
  } catch (const Error& error) {
    result.problems.emplace_back(error.what());
    ++result.coverage.unreadable;
    return nullptr;
  }
}

bool matches(const std::string& pattern, const Weight& weight) {
  return fnmatch(pattern.c_str(), weight.name.c_str(), 0) == 0;
}

class Comparer {
 public:
  Comparer(const Request& request, Result& result)
      : request_(request),
        result_(result),
        target_(*result.target),
        golden_(*result.golden),
        outcomes_(result.outcomes) {}

  void run(const std::function<void(double)>& on_progress) {
    NameMapping mapping = request_.mapping.empty() ? NameMapping() : NameMapping(request_.mapping);
    outcomes_ = pair_by_name(target_, golden_, mapping, result_.notes);
    adapt_kernels();
    note_unused(mapping);
    note_unused_patterns();
    const Outcomes ignored = take_ignored();
    pair_by_value(outcomes_);
    judge_pairs(on_progress);
    corroborate_roundings();
    find_misplaced(outcomes_, golden_.weights);
    for (Outcome& outcome : outcomes_) {
      if (!outcome.is_pair()) judge_single(outcome);
      if (outcome.is_renamed) tell_of_renaming(outcome);
    }
    find_tied(outcomes_);
    outcomes_.insert(outcomes_.end(), ignored.begin(), ignored.end());
    add_replicas(target_, "target");
    add_replicas(golden_, "golden checkpoint");
    count();
  }

 private:
  void adapt_kernels() {
    const auto adapt = [&](const Weight*& own, const Weight& other) {
      if (auto kernel = without_height(*own, other.shape))
        own = &result_.adapted.emplace_back(*std::move(kernel));
    };
    for (Outcome& outcome : outcomes_) {
      if (!outcome.is_pair()) continue;
      if (target_.is_mindspore) adapt(outcome.target, *outcome.golden);
      if (golden_.is_mindspore) adapt(outcome.golden, *outcome.target);
    }
  }

  void note_unused(const NameMapping& mapping) {
    const auto& entries = mapping.entries();
    if (entries.empty() && !mapping.path().empty()) {
      result_.notes.push_back(fmt::format("The mapping {} is empty.", mapping.path().string()));
    }
    const auto first = std::ranges::find(entries, false, &NameMapping::Entry::is_used);
    if (first == entries.end()) return;
    result_.notes.push_back(fmt::format(
        "No name in the target is changed by {} of {}, such as '{}'.",
        counted(std::ranges::count(entries, false, &NameMapping::Entry::is_used), "line"),
        mapping.path().string(), first->key));
  }

  void note_unused_patterns() {
    for (const std::string& pattern : request_.ignored) {
      const auto is_named = [&](const Weight& weight) { return matches(pattern, weight); };
      if (std::ranges::any_of(target_.weights, is_named) ||
          std::ranges::any_of(golden_.weights, is_named)) {
        continue;
      }
      result_.notes.push_back(fmt::format(
          "--ignore '{}' names no tensor. It must match a whole name; * is a wildcard.", pattern));
    }
  }

  bool is_ignored(const Weight* weight) const {
    return weight != nullptr && std::ranges::any_of(request_.ignored, [&](const auto& pattern) {
             return matches(pattern, *weight);
           });
  }

  Outcomes take_ignored() {
    const auto rest =
        std::stable_partition(outcomes_.begin(), outcomes_.end(), [&](const Outcome& outcome) {
          return !is_ignored(outcome.target) && !is_ignored(outcome.golden);
        });
    Outcomes ignored(rest, outcomes_.end());
    outcomes_.erase(rest, outcomes_.end());
    for (Outcome& outcome : ignored) outcome.conclude(Relation::kLeftOut, "--ignore names it");
    return ignored;
  }

  void judge_pairs(const std::function<void(double)>& on_progress) {
    const auto size = [](const Outcome* pair) {
      return static_cast<double>(element_count(pair->target->shape)) + 1;
    };
    std::vector<Outcome*> pairs;
    double total = 0;
    for (Outcome& outcome : outcomes_) {
      if (outcome.is_pair()) total += size(pairs.emplace_back(&outcome));
    }
    std::ranges::stable_sort(pairs, std::greater(), size);
    std::atomic<double> done = 0;
    parallel_for(pairs.size(), threads_, [&](size_t at) {
      judge_pair(*pairs[at], check_damage_);
      on_progress((done += size(pairs[at])) / total);
    });
  }

  // What one weight alone cannot show is believed if the others were rounded in that way.
  void corroborate_roundings() {
    std::vector<Rounding> certain;
    for (const Outcome& outcome : outcomes_) {
      if (outcome.rounding && std::ranges::count(certain, *outcome.rounding) == 0) {
        certain.push_back(*outcome.rounding);
      }
    }
    for (Outcome& outcome : outcomes_) {
      const auto known = std::ranges::find_first_of(certain, outcome.possible_roundings);
      if (known != certain.end()) accept_rounding(outcome, *known);
    }
  }

  void judge_single(Outcome& outcome) const {
    const bool in_target = outcome.target != nullptr;
    const Weight& weight = in_target ? *outcome.target : *outcome.golden;
    const Checkpoint& other = in_target ? golden_ : target_;
    const std::string_view side = in_target ? "target" : "golden checkpoint";
    if (weight.is_aside && other.model_keys.empty()) {
      outcome.conclude(Relation::kLeftOut,
                       fmt::format("only the {} has it, beside its model", side));
    } else if (!weight.problem.empty()) {
      outcome.conclude(Relation::kUnreadable, weight.problem);
    } else if (is_derived(weight)) {
      outcome.conclude(
          Relation::kLeftOut,
          fmt::format("only the {} saves this buffer, which models work out themselves", side));
    } else if (other.is_mindspore && leaf_of(weight.name) == "num_batches_tracked") {
      outcome.conclude(Relation::kLeftOut, "MindSpore's nn.BatchNorm does not count its batches");
    } else if (!other.problems.empty()) {
      outcome.conclude(Relation::kUnreadable, other.problems.front());
    } else {
      outcome.conclude(in_target ? Relation::kTargetOnly : Relation::kGoldenOnly,
                       fmt::format("only the {} has it", side));
    }
  }

  static void tell_of_renaming(Outcome& outcome) {
    if (outcome.relation == Relation::kUnreadable) return;
    const std::string named =
        fmt::format("the golden checkpoint calls it {}{}", outcome.golden->name,
                    outcome.is_transposed ? " and has it transposed" : "");
    if (is_finding(outcome.relation)) {
      outcome.message = named + "; " + outcome.message;
    } else {
      outcome.conclude(
          Relation::kRenamed,
          named + "; " + (outcome.message.empty() ? "the values are the same" : outcome.message));
    }
  }

  void count() {
    Coverage& coverage = result_.coverage;
    for (const Outcome& outcome : outcomes_) {
      if (outcome.relation == Relation::kLeftOut || outcome.relation == Relation::kReplicasDiffer)
        continue;
      ++(outcome.relation == Relation::kUnreadable   ? coverage.unreadable
         : outcome.relation == Relation::kTargetOnly ? coverage.target_only
         : outcome.relation == Relation::kGoldenOnly ? coverage.golden_only
                                                     : coverage.compared);
    }
  }

  void add_replicas(const Checkpoint& checkpoint, std::string_view side) {
    Outcomes copies(checkpoint.replicas.size());
    parallel_for(copies.size(), threads_, [&](size_t at) {
      const Replica& replica = checkpoint.replicas[at];
      copies[at] = {.target = &replica.first, .golden = &replica.second, .is_of_replicas = true};
      if (!is_ignored(&replica.first)) judge_replicas(copies[at], check_damage_);
    });
    std::set<std::string_view> named;
    for (size_t at = 0; at < copies.size(); ++at) {
      Outcome& outcome = copies[at];
      const Replica& replica = checkpoint.replicas[at];
      if (outcome.relation == Relation::kIdentical || !named.insert(outcome.name()).second)
        continue;
      if (outcome.relation == Relation::kReplicasDiffer) {
        if (replica.is_assumed && doubt(checkpoint, replica)) continue;
        outcome.message = fmt::format("in the {}, its copies in {} are not the same: {}", side,
                                      replica.places, outcome.message);
      }
      outcomes_.push_back(std::move(outcome));
    }
  }

  // The weight may be only one rank's part, and then what was found in it means nothing.
  bool doubt(const Checkpoint& checkpoint, const Replica& replica) {
    const auto outcome = std::ranges::find_if(outcomes_, [&](const Outcome& any) {
      const Weight* weight = &checkpoint == &target_ ? any.target : any.golden;
      return weight != nullptr && weight->name == replica.first.name;
    });
    if (outcome == outcomes_.end()) return false;
    outcome->conclude(
        Relation::kUnreadable,
        fmt::format(
            "{}: {}: {} hold different values, and how Megatron cuts this tensor is not known",
            checkpoint.path.string(), replica.first.name, replica.places));
    outcome->deviation.reset();
    return true;
  }

  const Request& request_;
  Result& result_;
  const Checkpoint& target_;
  const Checkpoint& golden_;
  Outcomes& outcomes_;
  DamageCheck check_damage_;
  int threads_ = std::min(available_cores(), kMostThreads);
};

void gather_problems(Result& result) {
  std::set<std::string> known(result.problems.begin(), result.problems.end());
  for (const Outcome& outcome : result.outcomes) {
    if (outcome.relation == Relation::kUnreadable && known.insert(outcome.message).second) {
      result.problems.push_back(outcome.message);
    }
  }
  if (result.coverage.compared > 0 || !result.problems.empty()) return;
  // Only --ignore leaves out a pair.
  if (std::ranges::any_of(result.outcomes, &Outcome::is_pair)) {
    result.problems.emplace_back("--ignore leaves out every tensor that both checkpoints have");
    return;
  }
  result.problems.push_back(fmt::format(
      "{} and {} have no tensor in common, by name or by value; their names start with {} and {}, "
      "and --mapping can pair them",
      result.target->path.string(), result.golden->path.string(), result.target->weights[0].name,
      result.golden->weights[0].name));
}

void give_verdict(Result& result) {
  for (const Outcome& outcome : result.outcomes) {
    if (is_finding(outcome.relation) && !outcome.is_repeat &&
        (result.coverage.compared > 0 || outcome.relation == Relation::kReplicasDiffer)) {
      result.findings.push_back(&outcome);
    }
  }
  std::ranges::stable_sort(result.findings, {}, [](const Outcome* finding) {
    const bool is_measured = finding->relation == Relation::kChanged && finding->deviation;
    return std::pair(finding->relation, is_measured ? -finding->deviation->relative_error : 0);
  });
  const bool is_rounded =
      std::ranges::count(result.outcomes, Relation::kRounded, &Outcome::relation) > 0;
  result.verdict = !result.findings.empty()   ? Verdict::kDiverged
                   : !result.problems.empty() ? Verdict::kInconclusive
                   : is_rounded               ? Verdict::kWithinNoise
                                              : Verdict::kIdentical;
}

}  // namespace

Result compare_checkpoints(const Request& request, const std::function<void(double)>& on_progress) {
  Result result;
  result.target = open(request.target, request, result);
  result.golden = open(request.golden, request, result);
  if (!result.target || !result.golden) return result;
  try {
    Comparer(request, result).run(on_progress);
  } catch (const Error& error) {
    result.outcomes.clear();
    result.problems.emplace_back(error.what());
  }
  gather_problems(result);
  give_verdict(result);
  return result;
}

}  // namespace tensorprobe::checkpoint
