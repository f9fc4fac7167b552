#pragma once

// What is known of a run's set-up. docs/check-config.md gives the stored form.

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/recording/record.h"
#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {

inline constexpr int64_t kFormatVersion = 1;

// Causes come before what they can explain.
enum class Item : uint8_t {
  kHyperparameters,
  kMegatron,
  kSwitches,
  kEnvironment,
  kRandomCalls,
  kGenerators,
  kWeights,
  kBuffers,
  kBatches,
  kPackages,
};

struct ItemNames {
  Item item;
  std::string_view key;    // In a snapshot and in summary.json.
  std::string_view sheet;  // In result.xlsx.
  std::string_view title;  // In a sentence.
};

inline constexpr std::array<ItemNames, 10> kItems{{
    {Item::kHyperparameters, "hyperparameters", "hyperparameters", "hyperparameters"},
    {Item::kMegatron, "megatron", "hyperparameters", "Megatron's arguments"},
    {Item::kSwitches, "switches", "switches", "framework switches"},
    {Item::kEnvironment, "environment", "env", "environment variables"},
    {Item::kRandomCalls, "random_calls", "random", "random calls"},
    {Item::kGenerators, "generators", "generators", "generator states"},
    {Item::kWeights, "weights", "weights", "weights"},
    {Item::kBuffers, "buffers", "weights", "buffers"},
    {Item::kBatches, "batches", "dataset", "model inputs"},
    {Item::kPackages, "packages", "pip", "packages"},
}};

constexpr const ItemNames& names_of(Item item) { return kItems[static_cast<size_t>(item)]; }

constexpr bool holds_tensors(Item item) {
  return item == Item::kWeights || item == Item::kBuffers || item == Item::kBatches;
}

// A weight, a buffer, or one leaf of a forward's arguments.
struct Held {
  std::string name;
  Value::Tensor tensor;             // msprobe's have no dtype and no shape.
  std::optional<std::string> text;  // Of what is no tensor. msprobe does not record it.
};
using Steps = std::map<int64_t, std::vector<Held>>;

// Ends the state of a generator that nothing has drawn from.
inline constexpr std::string_view kUnused = " (unused)";

// The calls of one function from one line.
struct RandomCalls {
  std::string function;  // "torch.randn".
  std::string detail;    // A seed, or a probability of dropout.
  SourceLine source;     // Without folders and string literals.
  int64_t count = 0;
  bool is_in_forward = false;
};

// An item that is absent was not recorded.
struct Process {
  std::map<Item, Entries> settings;
  std::map<Item, Steps> tensors;
  std::optional<std::vector<RandomCalls>> random_calls;
  int64_t batch_limit = 0;  // How many forwards were to be recorded; 0 without a model.
  std::vector<std::string> problems;

  bool has(Item item) const {
    return item == Item::kRandomCalls ? random_calls.has_value()
                                      : settings.contains(item) || tensors.contains(item);
  }
};

enum class Origin : uint8_t { kOurs, kMsprobe, kFile };  // A file is a script, a config or a log.

struct Snapshot {
  Origin origin = Origin::kOurs;
  int64_t rank_count = 1;
  std::map<int64_t, Process> ranks;
  std::vector<std::string> unreadable;
};

}  // namespace tensorprobe::setup
