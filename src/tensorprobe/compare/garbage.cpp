#include "tensorprobe/compare/garbage.h"

#include <algorithm>
#include <array>

namespace tensorprobe {
namespace {

// In a call of broadcast_object_list, all_gather_object or the like.
bool sends_objects(const Frames& frames) {
  return std::ranges::any_of(frames, [](const std::string& frame) {
    return frame.find("_object_list(") != std::string::npos ||
           frame.find("gather_object(") != std::string::npos;
  });
}

}  // namespace

std::vector<bool> find_meaningless(const Graph& graph) {
  std::vector<bool> is_written(graph.size());
  std::vector<bool> is_read(graph.size());
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    for (size_t leaf = 0; leaf < node.leaves.size(); ++leaf) {
      const Port from = node.producers[leaf];
      if (from)
        (node.leaves[leaf].slot.starts_with("kwargs.out") ? is_written : is_read)[from.node] = true;
    }
  }
  for (size_t index = 0; index < graph.size(); ++index) {
    is_written[index] =
        is_written[index] && !is_read[index] && graph[index].family == Family::kMove;
  }
  const std::vector<Frames>& stacks = graph.trace().stacks;
  std::vector<char> pickles(stacks.size());
  std::ranges::transform(stacks, pickles.begin(), sends_objects);
  for (size_t index = 0; index < graph.size(); ++index) {
    const int stack = graph[index].record->stack;
    if (stack >= 0 && pickles[static_cast<size_t>(stack)] != 0) is_written[index] = true;
  }
  return is_written;
}

bool is_overwritten(const Node& node, const Leaf& input) {
  constexpr std::array<std::string_view, 8> kFills{
      "Tensor.copy_",   "Tensor.fill_",    "Tensor.zero_",      "Tensor.__setitem__",
      "Tensor.normal_", "Tensor.uniform_", "Tensor.bernoulli_", "Tensor.index_copy_"};
  if (input.is_output || node.record->is_gradient) return false;
  if (input.slot.starts_with("kwargs.out")) return true;
  if (!is_inside(input.slot, "input.0")) return false;
  const auto has = [&](std::string_view part) {
    return node.subject.find(part) != std::string_view::npos;
  };
  const bool receives =
      node.family == Family::kCollective &&
      (has("recv") || has("all_gather") || has("scatter") || has("all_to_all") || has("broadcast"));
  return receives || std::ranges::count(kFills, node.subject) > 0;
}

bool is_scratch(const Node& node, const Leaf& leaf) {
  if (!node.is_mindspore || !leaf.is_output || node.record->kind != RecordKind::kCall ||
      node.record->is_gradient) {
    return false;
  }
  if (node.operation == "batchnorm") return leaf.slot != "output.0";
  return node.operation == "attention" && leaf.slot == "output.2";
}

bool reads_values(const Node& node, const Leaf& input) {
  // A custom kernel is often handed an empty tensor to fill.
  const std::string& op = node.record->op;
  const bool is_builtin = op.starts_with("torch.") || op.starts_with("mindspore.");
  if (!is_builtin || op.starts_with("torch.ops.")) return false;
  return node.record->kind == RecordKind::kCall && node.record->written == 0 &&
         node.family != Family::kMove && node.family != Family::kUninitialized &&
         node.family != Family::kCollective && !node.subject.ends_with("_like") &&
         !(node.subject.ends_with('_') && !node.subject.ends_with("__")) &&
         node.subject.find(".new_") == std::string::npos && !input.slot.starts_with("kwargs.out");
}

}  // namespace tensorprobe
