#include "tensorprobe/setup/setting_pairs.h"

#include <functional>
#include <set>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

// Each stands for the first of its group.
constexpr std::string_view kAliases[] = {
    "learning_rate lr learningrate",
    "batch_size batch bs batch_size_per_gpu micro_batch_size per_device_train_batch_size",
    "epochs num_epochs max_epochs epoch num_train_epochs",
    "weight_decay wd weightdecay",
    "dropout_rate dropout drop_rate",
    "clip_grad max_grad_norm gradient_clipping grad_clip",
    "seed random_seed",
    "compute_dtype bf16 fp16 fp32",
    "residual_dtype fp32_residual_connection",
    "softmax_compute_dtype attention_softmax_in_fp32"};

// Ascend's, and NVIDIA's for the same purpose.
constexpr std::string_view kCounterparts[] = {"NCCL_DETERMINISTIC HCCL_DETERMINISTIC",
                                              "NCCL_ALGO HCCL_ALGO",
                                              "CUDA_LAUNCH_BLOCKING ASCEND_LAUNCH_BLOCKING",
                                              "CUDA_VISIBLE_DEVICES ASCEND_RT_VISIBLE_DEVICES"};

std::string first_of_group(std::span<const std::string_view> groups, std::string_view name) {
  for (const std::string_view group : groups) {
    if (is_one_of(name, group)) return std::string(group.substr(0, group.find(' ')));
  }
  return std::string(name);
}

std::string key_of(Item item, const std::string& name) {
  return item == Item::kEnvironment ? name : normal_name(name);
}

Entries without_repeats(Item item, const Entries& entries) {
  Entries merged;
  std::map<std::string, std::pair<size_t, std::string>> seen;  // The place, and the last meaning.
  for (const Entry& entry : entries) {
    const std::string meaning = meaning_of(entry.name, entry.value);
    const auto [known, is_new] = seen.try_emplace(key_of(item, entry.name), merged.size(), meaning);
    auto& [place, last] = known->second;
    if (is_new) {
      merged.push_back(entry);
    } else if (std::exchange(last, meaning) != meaning) {
      merged[place].value.append(kThen).append(entry.value);
      merged[place].source = entry.source;
    }
  }
  return merged;
}

bool is_on_ascend(const Entries& variables) {
  return std::ranges::any_of(variables, [](const Entry& one) { return holds(one.name, "ASCEND"); });
}

std::string leaf_key(const Entry& entry) { return normal_name(leaf_of(entry.name)); }

// A flag such as --bf16 names a dtype if it is on, and says nothing of it if it is off.
bool names_dtype(const Entry& entry) {
  return has_any(words_of(leaf_of(entry.name)), "bf16 fp16 fp32");
}

std::string alias_key(const Entry& entry) {
  const bool is_off = names_dtype(entry) && meaning_of(entry.value) != "1";
  return is_off ? leaf_key(entry) : first_of_group(kAliases, leaf_key(entry));
}

void spell_as_dtype(Entry& entry) {
  for (const std::string& word : words_of(leaf_of(entry.name))) {
    if (is_one_of(word, "bf16 fp16 fp32")) entry.value = word;
  }
}

bool is_negation(const Entry& entry) {
  return leaf_key(entry).starts_with("no_") && is_one_of(meaning_of(entry.value), "0 1");
}

std::string positive_key(const Entry& entry) {
  return leaf_key(entry).substr(is_negation(entry) ? 3 : 0);
}

// --no-shuffle becomes shuffle=false.
void spell_as_positive(Entry& entry) {
  if (!is_negation(entry)) return;
  entry.value = meaning_of(entry.value) == "1" ? "false" : "true";
  entry.name.erase(static_cast<size_t>(leaf_of(entry.name).data() - entry.name.data()), 3);
}

class Pairing {
 public:
  Pairing(Item item, const Entries& target, const Entries& golden)
      : item_(item),
        targets_(without_repeats(item, target)),
        goldens_(without_repeats(item, golden)) {
    for (const Entry& entry : targets_) target_sections_.insert(section_key(entry));
    for (const Entry& entry : goldens_) golden_sections_.insert(section_key(entry));
  }

  // Of those that are left, pairs the ones that are alone with their key on both sides.
  void pair_by(std::string_view how, const std::function<std::string(const Entry&)>& key) {
    std::map<std::string, std::array<std::vector<Entry*>, 2>> groups;
    for (Entry& entry : targets_) groups[key(entry)][0].push_back(&entry);
    for (Entry& entry : goldens_) groups[key(entry)][1].push_back(&entry);
    for (const Entry& entry : targets_) {
      const auto& [targets, goldens] = groups[key(entry)];
      if (targets.size() == 1 && goldens.size() == 1 && may_pair(*targets[0], *goldens[0]))
        pair(how, *targets[0], *goldens[0]);
    }
    drop_paired();
  }

  void pair_similar() {
    constexpr size_t kMostTrials = 100'000;
    if (targets_.size() * goldens_.size() > kMostTrials) return;
    for (const Entry& target : targets_) {
      const Entry* best = nullptr;
      double best_score = 0.8;
      for (const Entry& golden : goldens_) {
        const double score = similarity(leaf_key(target), leaf_key(golden));
        if (score <= best_score || paired_.contains(&golden) || !may_pair(target, golden) ||
            digits_of(target) != digits_of(golden))
          continue;
        best = &golden;
        best_score = score;
      }
      if (best != nullptr) pair("similarity", target, *best);
    }
    drop_paired();
  }

  Rows finish() {
    for (const Entry& entry : targets_) rows_.push_back({.item = item_, .target = entry});
    for (const Entry& entry : goldens_) rows_.push_back({.item = item_, .golden = entry});
    return std::move(rows_);
  }

 private:
  static std::string section_key(const Entry& entry) { return normal_name(section_of(entry.name)); }

  static std::string digits_of(const Entry& entry) {
    std::string digits = leaf_key(entry);
    std::erase_if(digits, [](char letter) { return !is_digit(letter); });
    return digits;
  }

  // actor.lr is not critic.lr where either side has both an actor and a critic.
  bool may_pair(const Entry& target, const Entry& golden) const {
    const std::string a = section_key(target);
    const std::string b = section_key(golden);
    return a == b || a.empty() || b.empty() ||
           (!golden_sections_.contains(a) && !target_sections_.contains(b));
  }

  void pair(std::string_view how, const Entry& target, const Entry& golden) {
    Row& row = rows_.emplace_back(
        Row{.item = item_, .target = target, .golden = golden, .matched_by = how});
    if (how == "alias" && is_negation(target) != is_negation(golden)) {
      spell_as_positive(*row.target);
      spell_as_positive(*row.golden);
    } else if (how == "alias" && leaf_key(target) != leaf_key(golden)) {
      spell_as_dtype(*row.target);
      spell_as_dtype(*row.golden);
    }
    paired_.insert({&target, &golden});
  }

  void drop_paired() {
    for (Entries* side : {&targets_, &goldens_}) {
      Entries left;
      for (const Entry& entry : *side) {
        if (!paired_.contains(&entry)) left.push_back(entry);
      }
      *side = std::move(left);
    }
    paired_.clear();
  }

  Item item_;
  Entries targets_;
  Entries goldens_;
  std::set<std::string> target_sections_;
  std::set<std::string> golden_sections_;
  std::set<const Entry*> paired_;
  Rows rows_;
};

}  // namespace

std::string normal_name(std::string_view name) {
  std::string normal = lower_case(name);
  std::ranges::replace(normal, '-', '_');
  return normal;
}

Rows pair_settings(Item item, const Entries& target, const Entries& golden) {
  Pairing pairing(item, target, golden);
  pairing.pair_by("name", [&](const Entry& entry) { return key_of(item, entry.name); });
  if (item == Item::kEnvironment && is_on_ascend(target) != is_on_ascend(golden)) {
    pairing.pair_by("alias",
                    [](const Entry& entry) { return first_of_group(kCounterparts, entry.name); });
  }
  if (item == Item::kHyperparameters || item == Item::kMegatron) {
    pairing.pair_by("name", leaf_key);
    pairing.pair_by("alias", positive_key);
    pairing.pair_by("alias", alias_key);
    pairing.pair_similar();
  }
  return pairing.finish();
}

}  // namespace tensorprobe::setup
