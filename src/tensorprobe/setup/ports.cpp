#include "tensorprobe/setup/ports.h"

#include <set>

#include "tensorprobe/recording/parameter_names.h"
#include "tensorprobe/setup/names.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

constexpr std::string_view kDropout = "dropout";
// MindSpore sets it to 1 as it loads, behind Python's back.
constexpr std::string_view kThreads = "OMP_NUM_THREADS";

std::string_view switch_of(const Process& process, std::string_view name) {
  const auto switches = process.settings.find(Item::kSwitches);
  if (switches == process.settings.end()) return {};
  const Entry* entry = find_entry(switches->second, name);
  return entry == nullptr ? std::string_view() : entry->value;
}

bool is_mindspore(const Process& process) { return switch_of(process, "framework") == "mindspore"; }

bool is_of_host(std::string_view function) {
  return function.starts_with("random.") || function.starts_with("np.");
}

void keep_common(Entries& own, const Entries& other) {
  std::erase_if(own, [&](const Entry& entry) { return find_entry(other, entry.name) == nullptr; });
}

void forget_threads(Process& process) {
  if (!process.has(Item::kEnvironment)) return;
  std::erase_if(process.settings[Item::kEnvironment],
                [](const Entry& entry) { return entry.name == kThreads; });
}

// What is drawn before the first call shows in the weights, the inputs and the generators' states.
void keep_comparable_draws(Process& process) {
  if (!process.random_calls) return;
  const bool drops_nothing = meaning_of(switch_of(process, "seed_all_rm_dropout")) == "1";
  for (RandomCalls& site : *process.random_calls) {
    if (is_of_host(site.function)) continue;
    site.function = site.detail.starts_with("p=") ? kDropout : std::string(leaf_of(site.function));
  }
  std::erase_if(*process.random_calls, [&](const RandomCalls& site) {
    return !site.is_in_forward || (drops_nothing && site.function == kDropout);
  });
}

void name_as_pytorch(std::vector<Held>& own, std::vector<Held>& theirs) {
  std::set<std::string> names;
  for (const Held& held : own) names.insert(held.name);
  std::map<std::string, const Held*> others;
  for (const Held& held : theirs) others.emplace(held.name, &held);
  for (Held& held : own) {
    const std::string name = pytorch_parameter_name(held.name);
    if (!others.contains(held.name) && names.insert(name).second) held.name = name;
    const auto other = others.find(held.name);
    if (other == others.end() || !held.tensor || !other->second->tensor) continue;
    // A Conv1d's kernel has a height of 1.
    const Shape& shape = other->second->tensor->shape;
    if (shape.size() != 3 || held.tensor->shape != Shape{shape[0], shape[1], 1, shape[2]}) continue;
    auto flat = std::make_shared<TensorInfo>(*held.tensor);
    flat->shape = shape;
    held.tensor = std::move(flat);
  }
  std::erase_if(theirs, [&](const Held& held) {
    return leaf_of(held.name) == "num_batches_tracked" && !names.contains(held.name);
  });
}

void make_comparable(Process& mindspore, Process& pytorch) {
  for (Process* side : {&mindspore, &pytorch}) {
    keep_comparable_draws(*side);
    forget_threads(*side);
  }
  for (const Item item : {Item::kSwitches, Item::kGenerators, Item::kPackages}) {
    if (!mindspore.has(item) || !pytorch.has(item)) continue;
    keep_common(mindspore.settings[item], pytorch.settings[item]);
    keep_common(pytorch.settings[item], mindspore.settings[item]);
  }
  for (const Item item : {Item::kWeights, Item::kBuffers}) {
    if (!mindspore.has(item) || !pytorch.has(item)) continue;
    for (auto& [step, held] : mindspore.tensors[item]) {
      const auto other = pytorch.tensors[item].find(step);
      if (other != pytorch.tensors[item].end()) name_as_pytorch(held, other->second);
    }
  }
}

void fit_to_msprobe(Process& own, const Process& theirs) {
  const auto variables = theirs.settings.find(Item::kEnvironment);
  if (variables != theirs.settings.end() && find_entry(variables->second, kThreads) == nullptr)
    forget_threads(own);
  if (!own.has(Item::kWeights) || !own.has(Item::kBuffers)) return;
  // It counts a batch norm's statistics among the weights.
  for (auto& [step, buffers] : own.tensors[Item::kBuffers])
    std::ranges::move(buffers, std::back_inserter(own.tensors[Item::kWeights][step]));
  own.tensors.erase(Item::kBuffers);
}

bool holds_integers(const std::optional<Entry>& entry) {
  return entry && entry->value.starts_with("int");
}

}  // namespace

bool is_port(const Snapshot& target, const Snapshot& golden) {
  if (target.ranks.empty() || golden.ranks.empty()) return false;
  const Process& a = target.ranks.begin()->second;
  const Process& b = golden.ranks.begin()->second;
  return a.has(Item::kSwitches) && b.has(Item::kSwitches) && is_mindspore(a) != is_mindspore(b);
}

void make_comparable(Snapshot& target, Snapshot& golden) {
  for (auto& [rank, own] : target.ranks) {
    const auto other = golden.ranks.find(rank);
    if (other == golden.ranks.end()) continue;
    is_mindspore(own) ? make_comparable(own, other->second) : make_comparable(other->second, own);
  }
}

void fit_mindspore_to_msprobe(Snapshot& target, Snapshot& golden) {
  const bool is_golden_theirs = golden.origin == Origin::kMsprobe;
  const Snapshot& theirs = is_golden_theirs ? golden : target;
  if (theirs.origin != Origin::kMsprobe) return;
  for (auto& [rank, own] : (is_golden_theirs ? target : golden).ranks) {
    if (is_mindspore(own) && theirs.ranks.contains(rank))
      fit_to_msprobe(own, theirs.ranks.at(rank));
  }
}

void judge_as_port(Row& row) {
  if (row.item == Item::kBatches && row.effect == Effect::kRounding && holds_integers(row.target) &&
      holds_integers(row.golden)) {
    row.effect = Effect::kNone;
    row.why = "The same integers are in another dtype.";
  }
  if (row.item != Item::kRandomCalls || is_of_host(row.either().name)) return;
  if (row.outcome == Outcome::kSame) {
    row.why = "Two frameworks draw different numbers from one seed.";
    if (row.either().name == kDropout) row.why += " Use seed_all(rm_dropout=True) in both.";
  } else if (row.either().name == kDropout) {
    row.why = "Dropout is called another number of times, or drops another share of the values.";
  }
  row.outcome = Outcome::kDiffers;
  row.effect = Effect::kResults;
}

}  // namespace tensorprobe::setup
