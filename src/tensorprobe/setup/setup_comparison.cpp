#include "tensorprobe/setup/setup_comparison.h"

#include <fmt/format.h>

#include <set>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/setup/ports.h"
#include "tensorprobe/setup/random_rows.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/setting_pairs.h"
#include "tensorprobe/setup/setting_rows.h"
#include "tensorprobe/setup/tensor_rows.h"

namespace tensorprobe::setup {
namespace {

bool has(const Snapshot& snapshot, Item item) {
  return std::ranges::any_of(snapshot.ranks, [&](const auto& one) { return one.second.has(item); });
}

bool is_unknown_to_msprobe(const Row& row) {
  const std::string& name = row.either().name;
  return name == kProgram || name == kPositionals ||
         (row.item == Item::kPackages && name == "python");
}

// The user may know better what is a secret, and should hear of it.
bool is_quietly_withheld(const Row& row) {
  const Entry& entry = row.either();
  if (row.outcome != Outcome::kUnchecked || row.matters() || entry.value != kWithheld) return false;
  if (row.item != Item::kEnvironment) return names_secret(entry.name);
  return !entry.source.empty() && variable_effect(entry.name, true).effect != Effect::kNone;
}

class Comparer {
 public:
  Comparer(const Snapshot& target, const Snapshot& golden, bool is_port)
      : target_(target), golden_(golden), is_port_(is_port) {}

  SetupComparison run() {
    take_problems(target_, "target");
    take_problems(golden_, "golden");
    result_.rank_count = std::min(target_.rank_count, golden_.rank_count);
    if (target_.rank_count != golden_.rank_count && !involves(Origin::kFile)) {
      const auto entry = [](const Snapshot& side) {
        return Entries{{"ranks", std::to_string(side.rank_count)}};
      };
      add(compare_settings(Item::kSwitches, entry(target_), entry(golden_)), 0, 0);
    }
    for (const ItemNames& names : kItems) compare_item(names);
    take_notes();
    conclude(result_);
    return std::move(result_);
  }

 private:
  bool involves(Origin origin) const {
    return target_.origin == origin || golden_.origin == origin;
  }
  bool is_mixed() const { return target_.origin != golden_.origin; }

  void add_problem(std::string problem) {
    if (std::ranges::count(result_.problems, problem) == 0)
      result_.problems.push_back(std::move(problem));
  }

  void take_problems(const Snapshot& snapshot, std::string_view side) {
    for (const std::string& problem : snapshot.unreadable) add_problem(problem);
    std::vector<int64_t> missing;
    for (int64_t rank = 0; rank < snapshot.rank_count; ++rank) {
      if (!snapshot.ranks.contains(rank)) missing.push_back(rank);
    }
    result_.unreadable += std::max(std::ssize(snapshot.unreadable), std::ssize(missing));
    if (!missing.empty()) {
      add_problem(fmt::format("the {} snapshot lacks {} of {}, first rank {}", side, missing.size(),
                              counted(snapshot.rank_count, "rank"), missing.front()));
    }
    for (const auto& [rank, process] : snapshot.ranks) {
      for (const std::string& problem : process.problems)
        add_problem(fmt::format("{}: {}", side, problem));
      if (process.batch_limit > 0 && !process.has(Item::kBatches))
        add_problem(fmt::format("the {} snapshot saw no call of its model", side));
    }
  }

  void compare_item(const ItemNames& names) {
    const bool in_target = has(target_, names.item);
    const bool in_golden = has(golden_, names.item);
    if (!in_target && !in_golden) {
      // Buffers go with weights, and only some programs are Megatron's.
      if (names.item != Item::kMegatron && names.item != Item::kBuffers && !involves(Origin::kFile))
        result_.unrecorded.push_back(names.item);
      return;
    }
    // A script's exports are only a part of an environment.
    if (!in_target || !in_golden ||
        (names.item == Item::kEnvironment && involves(Origin::kFile) && is_mixed()))
      return result_.one_sided.push_back(names.item);
    const size_t before = result_.rows.size();
    for (const auto& [rank, target] : target_.ranks) {
      const auto golden = golden_.ranks.find(rank);
      if (golden == golden_.ranks.end()) continue;
      if (target.has(names.item) && golden->second.has(names.item)) {
        compare_rank(names.item, rank, target, golden->second);
      } else if (holds_tensors(names.item) || !involves(Origin::kMsprobe)) {
        // msprobe takes settings on rank 0 only.
        add_problem(fmt::format("rank {} lacks its {} on one side or both", rank, names.title));
      }
    }
    if (result_.rows.size() > before || !involves(Origin::kFile))
      result_.items.push_back(names.item);
  }

  void compare_rank(Item item, int64_t rank, const Process& target, const Process& golden) {
    if (item == Item::kRandomCalls) {
      const auto calls = [&](const Process& side) {
        return involves(Origin::kMsprobe) ? as_msprobe_tracks(*side.random_calls)
                                          : *side.random_calls;
      };
      return add(compare_random_calls(calls(target), calls(golden)), rank, 0);
    }
    if (holds_tensors(item))
      return compare_steps(item, rank, target.tensors.at(item), golden.tensors.at(item));
    Rows rows = compare_settings(item, target.settings.at(item), golden.settings.at(item));
    if (involves(Origin::kMsprobe)) {
      std::erase_if(rows, is_unknown_to_msprobe);
    }
    add(std::move(rows), rank, 0);
  }

  void compare_steps(Item item, int64_t rank, const Steps& target, const Steps& golden) {
    for (const auto& [step, held] : target) {
      if (golden.contains(step)) add(compare_tensors(item, held, golden.at(step)), rank, step);
    }
    if (item == Item::kBatches && target.size() != golden.size())
      common_forwards_ = std::min(target.size(), golden.size());
  }

  void add(Rows rows, int64_t rank, int64_t step) {
    for (Row& row : rows) {
      if (is_port_) judge_as_port(row);
      const auto text = [](const std::optional<Entry>& side) {
        return side ? side->name + '\0' + side->value : "";
      };
      const auto [place, is_new] = places_.try_emplace(
          {row.item, step, row.outcome, text(row.target), text(row.golden)}, result_.rows.size());
      row.step = step;
      if (is_new) result_.rows.push_back(std::move(row));
      result_.rows[place->second].ranks.push_back(rank);
    }
  }

  void take_notes() {
    std::vector<std::string> withheld;
    for (const Row& row : result_.rows) {
      if (is_quietly_withheld(row)) withheld.push_back(row.either().name);
    }
    if (!withheld.empty()) {
      result_.notes.push_back(fmt::format("Withheld as possible secrets, and so not compared: {}.",
                                          fmt::join(withheld, ", ")));
    }
    if (is_port_) {
      result_.notes.emplace_back(
          "One is MindSpore and the other PyTorch, so their kernels round differently. Switches, "
          "generators and packages that only one has are left out, and weights have PyTorch's "
          "names.");
    }
    if (common_forwards_) {
      result_.notes.push_back(
          fmt::format("One side has more forwards; both have {}.", *common_forwards_));
    }
    if (involves(Origin::kMsprobe) && std::ranges::any_of(result_.items, holds_tensors)) {
      result_.notes.emplace_back(
          "msprobe's zips hold only four statistics of a tensor, which a permutation leaves as "
          "they are.");
    }
  }

  const Snapshot& target_;
  const Snapshot& golden_;
  bool is_port_;
  SetupComparison result_;
  std::map<std::tuple<Item, int64_t, Outcome, std::string, std::string>, size_t> places_;
  std::optional<size_t> common_forwards_;
};

// Tensors give one finding for each item, and a setting one for all ranks and sources.
std::pair<Item, std::string> subject_of(const Row& row) {
  if (holds_tensors(row.item)) return {row.item, ""};
  return {row.item == Item::kMegatron ? Item::kHyperparameters : row.item,
          normal_name(row.either().name)};
}

std::vector<SetupFinding> findings_of(const Rows& rows) {
  std::vector<const Row*> differences;
  for (const Row& row : rows) {
    if (row.outcome == Outcome::kDiffers && row.matters()) differences.push_back(&row);
  }
  std::ranges::stable_sort(differences, {}, [](const Row* row) {
    return std::tuple(row->effect, row->item, row->step);
  });
  // Other random calls explain other states of the generators.
  const bool has_other_calls = std::ranges::any_of(
      differences, [](const Row* row) { return row->item == Item::kRandomCalls; });
  std::vector<SetupFinding> findings;
  std::map<std::pair<Item, std::string>, size_t> places;
  std::set<std::pair<Item, std::string>> names;
  for (const Row* row : differences) {
    if (has_other_calls && row->item == Item::kGenerators) continue;
    const auto [place, is_new] = places.try_emplace(subject_of(*row), findings.size());
    if (is_new) findings.push_back({*row});
    const bool is_new_name = names.emplace(row->item, row->either().name).second;
    if (!is_new && is_new_name && holds_tensors(row->item)) ++findings[place->second].others;
  }
  return findings;
}

}  // namespace

std::string_view verdict_name(SetupVerdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"same", "equivalent", "different",
                                                   "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

SetupComparison compare_setups(const Snapshot& target, const Snapshot& golden) {
  auto [own_target, own_golden] = std::pair(target, golden);
  const bool are_ports = is_port(target, golden);
  if (are_ports) make_comparable(own_target, own_golden);
  fit_mindspore_to_msprobe(own_target, own_golden);
  return Comparer(own_target, own_golden, are_ports).run();
}

void conclude(SetupComparison& comparison) {
  const Rows& rows = comparison.rows;
  comparison.findings = findings_of(rows);
  const auto is_paired = [](const Row& row) { return row.target && row.golden; };
  const auto differs = [](const Row& row) { return row.outcome == Outcome::kDiffers; };
  if (comparison.findings.empty() && std::ranges::none_of(rows, is_paired))
    comparison.problems.emplace_back("the two have no setting in common");
  const bool has_gaps = !comparison.problems.empty() || !comparison.one_sided.empty() ||
                        std::ranges::any_of(rows, &Row::matters);
  comparison.verdict = !comparison.findings.empty()         ? SetupVerdict::kDifferent
                       : has_gaps                           ? SetupVerdict::kInconclusive
                       : std::ranges::any_of(rows, differs) ? SetupVerdict::kEquivalent
                                                            : SetupVerdict::kSame;
}

}  // namespace tensorprobe::setup
