#include "tensorprobe/setup/log_checks.h"

#include <fmt/format.h>

#include "tensorprobe/setup/names.h"
#include "tensorprobe/setup/setting_rows.h"
#include "tensorprobe/setup/settings_file.h"

namespace tensorprobe::setup {
namespace {

struct Wish {
  std::string_view names;
  std::string_view value;
  std::string_view why;
};

constexpr Wish kWishes[] = {
    {"data.shuffle actor_rollout_ref.actor.shuffle critic.shuffle trainer.balance_batch", "False",
     "With it on, two runs take their samples in different orders."},
    {"actor_rollout_ref.actor.use_dynamic_bsz actor_rollout_ref.ref.log_prob_use_dynamic_bsz "
     "actor_rollout_ref.rollout.log_prob_use_dynamic_bsz critic.use_dynamic_bsz "
     "algorithm.filter_groups.enable",
     "False", "With it on, what goes into a batch depends on what was generated."},
    {"actor_rollout_ref.actor.override_transformer_config.calculate_per_token_loss", "False",
     "It changes how the loss is averaged."},
    {"actor_rollout_ref.actor.megatron.override_transformer_config.use_ascend_mc2 "
     "VLLM_ASCEND_ENABLE_NZ",
     "False", "It chooses kernels that only Ascend has."},
    {"actor_rollout_ref.actor.use_remove_padding actor_rollout_ref.model.use_remove_padding "
     "critic.model.use_remove_padding",
     "True", "With it off, padding takes part in the arithmetic."},
    {"actor_rollout_ref.actor.load_weight actor_rollout_ref.ref.load_weight", "True",
     "With it off, the model starts from random weights."},
};

Entries cleaned_settings(FileSettings settings) {
  return snapshot_of(std::move(settings)).ranks[0].settings[Item::kHyperparameters];
}

// A name without a section, such as a variable's, may be in any.
const Entry* look_up(const Entries& logged, const std::string& name) {
  if (const Entry* found = find_entry(logged, name); found != nullptr || holds(name, "."))
    return found;
  const auto found =
      std::ranges::find_if(logged, [&](const Entry& entry) { return leaf_of(entry.name) == name; });
  return found == logged.end() ? nullptr : &*found;
}

Row check(const Entries& logged, Entry expected, std::string_view why) {
  std::ranges::replace(expected.name, '/', '.');
  Row row{.item = Item::kHyperparameters, .golden = expected, .matched_by = "name", .ranks = {0}};
  if (const Entry* found = look_up(logged, expected.name)) row.target = *found;
  judge_setting(row);
  row.effect = Effect::kResults;
  if (row.outcome != Outcome::kUnchecked) row.why = why;
  return row;
}

void check_wishes(const Entries& logged, SetupComparison& comparison) {
  Words absent;
  for (const auto& [names, value, why] : kWishes) {
    for (const std::string& name : split(names, " ")) {
      Row& row = comparison.rows.emplace_back(check(logged, {name, std::string(value)}, why));
      if (row.target) continue;
      // No one version and backend of verl has them all.
      row.outcome = Outcome::kUnchecked;
      row.effect = Effect::kNone;
      row.why = "This config has no such setting.";
      absent.push_back(name);
    }
  }
  if (!absent.empty()) {
    comparison.notes.push_back(
        fmt::format("Not in this config, and so not checked: {} of the {} built-in keys.",
                    absent.size(), comparison.rows.size()));
  }
}

}  // namespace

SetupComparison compare_logs(const Path& target, const Path& golden) {
  const auto read = [](const Path& path) {
    FileSettings settings = read_log(path);
    std::erase_if(settings.hyperparameters, [](const Entry& entry) {
      return holds(entry.name, "profiler.") || holds("." + entry.name, ".ray_");
    });
    return snapshot_of(std::move(settings));
  };
  const Snapshot first = read(target);
  return compare_setups(first, read(golden));
}

SetupComparison verify_log(const Path& log, const std::optional<Path>& expected) {
  const Entries logged = cleaned_settings(read_log(log));
  SetupComparison comparison{.items = {Item::kHyperparameters}};
  if (expected) {
    FileSettings wanted = read_settings_file(*expected, {});
    comparison.problems = wanted.problems;
    for (const Entry& entry : cleaned_settings(std::move(wanted)))
      comparison.rows.push_back(check(logged, entry, "It is not as expected."));
  } else {
    check_wishes(logged, comparison);
  }
  conclude(comparison);
  return comparison;
}

}  // namespace tensorprobe::setup
