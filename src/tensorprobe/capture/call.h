#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

struct Shard;
using ShardPtr = std::shared_ptr<const Shard>;

// A record in the making. Afterwards it is the handle for its children and for its gradient.
struct Call : std::enable_shared_from_this<Call> {
  Record record;
  std::shared_ptr<Call> parent;
  std::string stem;
  int64_t index = 0;
  int64_t epoch = 0;  // Which of the steps that this process has begun it belongs to.

  bool is_forced = false;  // Asked for by the program, whatever the level and the list are.
  bool is_selected = false;
  bool wants_gradient = false;  // Its backward record may be selected.
  bool lists_children = false;
  bool lists_child_gradients = false;
  bool saves_tensors = false;

  bool has_children = false;
  bool has_gradient = false;
  bool is_collective = false;

  // For each tensor among a forward call's arguments and results: the shard that it is, and its
  // gradient too. They are empty if there is none.
  std::vector<ShardPtr> input_shards;
  std::vector<ShardPtr> output_shards;

  // The rest is for a live check.
  bool is_checked = false;
  bool holds_values = false;   // Its tensors are to be at hand until it has been judged.
  bool spares_inputs = false;  // The adapter knows that it writes none of its positional inputs.
  bool is_saturated = false;
  int forward_stack = -1;
  int64_t serial = 0;  // In the order in which calls begin.
};
using CallPtr = std::shared_ptr<Call>;

}  // namespace tensorprobe
