#include "tensorprobe/checkpoint/model_state.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/mindspore.h"
#include "tensorprobe/compare/renaming.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr std::string_view kTrainingWords =
    "optimizer optimizers optim opt scheduler schedulers scaler rng callbacks loops";
// Within a model, the others are as likely to name one of its parts.
constexpr std::string_view kTrainingWordsInModel = "optimizer optimizers optim rng";

bool has_word(std::string key, std::string_view words) {
  // A key with dots is a parameter's, and its module may be called anything.
  if (mentions(key, {"."})) return false;
  std::ranges::replace(key, '_', '.');
  return std::ranges::any_of(parts_of(key),
                             [&](const std::string& word) { return is_one_of(word, words); });
}

bool is_training_state(const Weight& weight) {
  if (weight.name.starts_with("optimizer.") ||
      mentions(weight.name, {".optimizer.distributed.", ".optimizer.state.", "._extra_state"}))
    return true;
  if (weight.keys.empty())
    return mentions(weight.name, {"rng"}) && has_word(weight.name, kTrainingWords);
  bool is_in_model = false;
  for (const std::string& key : weight.keys) {
    if (has_word(key, is_in_model ? kTrainingWordsInModel : kTrainingWords)) return true;
    is_in_model |= is_one_of(key, "model model_state_dict model_state module net network");
  }
  return false;
}

// A last loss or a count of steps, or a history of them in NumPy.
bool is_bookkeeping(const Weight& weight) {
  if (!weight.is_aside) return false;
  return weight.problem.empty() ? weight.keys.empty() && weight.shape.empty()
                                : mentions(weight.problem, {"call of numpy."});
}

// Steps into the dict that holds the model, if there is one.
bool enter_model(Checkpoint& checkpoint) {
  Weights& weights = checkpoint.weights;
  const auto is_under = [](const Weight& weight, const std::string& key) {
    return !weight.is_aside && !weight.keys.empty() && weight.keys[0] == key &&
           weight.name.starts_with(key + ".");
  };
  for (const std::string key : {"model", "state_dict", "model_state_dict", "model_state", "module",
                                "net", "network", "weights", "params", "app", "state"}) {
    if (std::ranges::none_of(weights,
                             [&](const Weight& weight) { return is_under(weight, key); })) {
      continue;
    }
    for (Weight& weight : weights) {
      weight.is_aside = !is_under(weight, key);
      if (weight.is_aside) continue;
      weight.name.erase(0, key.size() + 1);
      weight.keys.erase(weight.keys.begin());
    }
    checkpoint.model_keys += key + ".";
    return true;
  }
  return false;
}

void drop_wrappers(Checkpoint& checkpoint) {
  const Renaming unwrapped;
  std::map<std::string, int> uses;
  for (const Weight& weight : checkpoint.weights) ++uses[unwrapped(weight.name)];
  for (Weight& weight : checkpoint.weights) {
    std::string name = unwrapped(weight.name);
    if (!name.empty() && uses[name] == 1) weight.name = std::move(name);
  }
}

void tell_apart(Weights& weights) {
  std::map<std::string, int> uses;
  for (Weight& weight : weights) {
    if (const int use = ++uses[weight.name]; use > 1) weight.name += "#" + std::to_string(use);
  }
}

}  // namespace

void find_model(Checkpoint& checkpoint, bool keeps_all) {
  Weights& weights = checkpoint.weights;
  const auto state =
      checkpoint.is_mindspore ? mindspore_training_state(weights) : std::set<std::string>();
  const auto is_state = [&](const Weight& weight) {
    return is_training_state(weight) || state.contains(weight.name);
  };
  if (!keeps_all && !std::ranges::all_of(weights, is_state)) {
    for (const Weight& weight : weights) {
      if (is_state(weight)) checkpoint.left_out.push_back(weight.name);
    }
    std::erase_if(weights, is_state);
    std::erase_if(checkpoint.replicas,
                  [](const Replica& replica) { return is_training_state(replica.first); });
  }
  while (enter_model(checkpoint)) {
  }
  std::erase_if(weights, [&](const Weight& weight) {
    const bool is_left_out = !keeps_all && is_bookkeeping(weight);
    if (is_left_out) checkpoint.left_out.push_back(weight.name);
    return is_left_out;
  });
  drop_wrappers(checkpoint);
  std::ranges::stable_sort(weights, [](const Weight& a, const Weight& b) {
    return a.is_aside != b.is_aside ? b.is_aside : comes_before(a.name, b.name);
  });
  tell_apart(weights);
}

bool is_derived(const Weight& weight) {
  const std::string_view leaf = leaf_of(weight.name);
  if (is_one_of(leaf, "masked_bias inv_freq position_ids")) return true;
  const Shape& shape = weight.shape;
  return is_one_of(leaf, "bias causal_mask") && mentions(weight.name, {"attn", "attention"}) &&
         shape.size() == 4 && shape[0] == 1 && shape[1] == 1 && shape[2] == shape[3];
}

}  // namespace tensorprobe::checkpoint
