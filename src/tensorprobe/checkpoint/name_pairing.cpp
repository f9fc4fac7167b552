#include "tensorprobe/checkpoint/name_pairing.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/checkpoint/megatron_names.h"
#include "tensorprobe/recording/parameter_names.h"

namespace tensorprobe::checkpoint {
namespace {

// The weights that have no partner yet: their positions, by name.
using Singles = std::map<std::string, size_t, std::less<>>;

struct Prefix {
  std::string text;  // With its dot.
  size_t votes = 0;
};

// The prefix without which most of `wrapped` are among `plain`.
Prefix best_prefix(const Singles& wrapped, const Singles& plain) {
  constexpr int kDeepest = 4;
  std::map<std::string, size_t> votes;
  for (const auto& [name, position] : wrapped) {
    size_t end = name.find('.') + 1;
    for (int depth = 0; depth < kDeepest && end != 0; ++depth, end = name.find('.', end) + 1) {
      if (plain.contains(std::string_view(name).substr(end))) ++votes[name.substr(0, end)];
    }
  }
  Prefix best;
  for (const auto& [text, count] : votes) {
    if (count > best.votes || (count == best.votes && text == "model.")) best = {text, count};
  }
  return best;
}

// A layer that has both, say, a gamma and a weight keeps them apart.
void give_pytorch_names(Singles& singles) {
  for (const auto& [name, position] : Singles(singles)) {
    if (singles.emplace(pytorch_parameter_name(name), position).second) singles.erase(name);
  }
}

class Pairer {
 public:
  Pairer(const Checkpoint& target, const Checkpoint& golden, NameMapping& mapping)
      : golden_(golden) {
    for (const Weight& weight : target.weights) {
      const NameMapping::Mapped mapped = mapping.apply(weight.name);
      const auto [first, is_new] = targets_.emplace(mapped.name, outcomes_.size());
      if (!is_new) {
        fail("{}: it maps both {} and {} to '{}'", mapping.path().string(),
             outcomes_[first->second].name(), weight.name, mapped.name);
      }
      outcomes_.push_back({.target = &weight, .is_transposed = mapped.is_transposed});
    }
    for (const Weight& weight : golden.weights) goldens_.emplace(weight.name, goldens_.size());
  }

  // Pairs those whose names agree once one side's have been through `rename`.
  template <typename Rename>
  void pair(bool renames_target, Rename rename) {
    Singles& others = renames_target ? goldens_ : targets_;
    std::erase_if(renames_target ? targets_ : goldens_, [&](const auto& single) {
      const auto other = others.find(rename(single.first));
      if (other == others.end()) return false;
      const size_t target = renames_target ? single.second : other->second;
      outcomes_[target].golden = &golden_.weights[renames_target ? other->second : single.second];
      others.erase(other);
      return true;
    });
  }

  void use_pytorch_names() {
    give_pytorch_names(targets_);
    give_pytorch_names(goldens_);
  }

  // A prefix is a wrapper's only if the bulk of a model has it. Else something has been renamed.
  void pair_without_prefix(std::vector<std::string>& notes) {
    const Prefix of_target = best_prefix(targets_, goldens_);
    const Prefix of_golden = best_prefix(goldens_, targets_);
    const bool in_target = of_target.votes >= of_golden.votes;
    const Prefix& prefix = in_target ? of_target : of_golden;
    if (prefix.votes <= outcomes_.size() - targets_.size() ||
        2 * prefix.votes <= std::min(targets_.size(), goldens_.size())) {
      return;
    }
    pair(in_target, [&](const std::string& name) {
      return name.starts_with(prefix.text) ? name.substr(prefix.text.size()) : name;
    });
    notes.push_back(fmt::format("Names in the {} start with '{}', and were paired without it.",
                                in_target ? "target" : "golden checkpoint", prefix.text));
  }

  Outcomes finish() {
    std::vector<size_t> positions;
    positions.reserve(goldens_.size());
    for (const auto& [name, position] : goldens_) positions.push_back(position);
    std::ranges::sort(positions);
    for (const size_t position : positions)
      outcomes_.push_back({.golden = &golden_.weights[position]});
    return std::move(outcomes_);
  }

 private:
  const Checkpoint& golden_;
  Outcomes outcomes_;
  Singles targets_;
  Singles goldens_;
};

}  // namespace

Outcomes pair_by_name(const Checkpoint& target, const Checkpoint& golden, NameMapping& mapping,
                      std::vector<std::string>& notes) {
  Pairer pairer(target, golden, mapping);
  pairer.pair(true, std::identity());
  if (target.is_mindspore || golden.is_mindspore) {
    pairer.use_pytorch_names();
    pairer.pair(true, std::identity());
  }
  if (target.is_megatron != golden.is_megatron) {
    pairer.pair(golden.is_megatron, [](const std::string& name) { return core_name(name); });
  }
  pairer.pair_without_prefix(notes);
  // What was taken for the model may be one of its parts, and the other side have the whole.
  pairer.pair(true, [&](const std::string& name) { return target.model_keys + name; });
  pairer.pair(false, [&](const std::string& name) { return golden.model_keys + name; });
  return pairer.finish();
}

}  // namespace tensorprobe::checkpoint
