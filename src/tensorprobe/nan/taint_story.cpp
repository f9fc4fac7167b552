#include "tensorprobe/nan/taint_story.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/nan/nan_reason.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostSaved = 3;

// Zeros and -Inf, to be added to scores.
bool is_additive_mask(const TensorInfo& tensor) {
  return !tensor.positions.empty() ? tensor.kept_norm == 0 : to_double(*tensor.max) == 0;
}

// The sum of two masks of the dtype's minimum is -Inf, and so is one in a narrower dtype.
bool takes_a_finite_mask(const Node& node) {
  return std::ranges::any_of(float_inputs(node), [&](size_t leaf) {
    const TensorInfo& tensor = *node.leaves[leaf].tensor;
    return tensor.masked_count > 0 && has_values(tensor) && to_double(*tensor.min) < 0 &&
           (node.family == Family::kSum || node.family == Family::kMove);
  });
}

Masking masking_of(const Graph& graph, Port port, const Taint& taint) {
  const NonFinite& values = taint.values;
  if (!values.is_only_negative || taint.site.phase > Phase::kForward) return Masking::kNo;
  if (taint.maker == Maker::kConstant) return Masking::kYes;
  if (values.inf_count == values.size || values.size == 1) return Masking::kNo;
  if (is_additive_mask(*graph[port].tensor)) return Masking::kYes;
  if (taint.maker != Maker::kCall) return Masking::kPerhaps;
  return takes_a_finite_mask(graph[port.node]) ? Masking::kYes : Masking::kNo;
}

std::string weight_name(const Node& node, const Leaf& leaf) {
  const std::string name = parameter_name(node, leaf);
  return name.empty() ? leaf.slot.substr(leaf.slot.find('.') + 1) : name;
}

std::string unseen_story(const Node& node, const Leaf& leaf, Taint& taint) {
  const Record& record = *node.record;
  const std::string amount = taint.values.text();
  if (is_parameter_gradient(node, leaf)) {
    taint.site.phase = Phase::kBackward;
    return fmt::format(
        "The gradient of {} has {}, and no earlier gradient that is recorded explains it.",
        parameter_name(node, leaf), amount);
  }
  if (leaf.is_output) {
    return fmt::format("{} is the first record with {}. What it was made from is not recorded.",
                       record.name, amount);
  }
  if (record.kind == RecordKind::kModule) taint.site.move_to(parse_name(record.parent).path);
  const std::string place = !taint.site.module().empty() ? "in " + taint.site.module()
                            : record.parent.empty()      ? "outside the model, as in the loss"
                                                         : "in the model's own forward";
  if (record.is_gradient) {
    return fmt::format(
        "The gradient that comes to {} has {}, and no record made it. It arose {}: in a sum of "
        "gradients, a hook, or the backward of code without records.",
        record.name, amount, place);
  }
  return fmt::format("{} is given {} as {}, and no record made it. It arose {}, or lay there.",
                     record.name, amount, leaf.slot, place);
}

std::string story_of(const Graph& graph, Port port, Taint& taint) {
  const Node& node = graph[port.node];
  const Leaf& leaf = graph[port];
  const std::string amount = taint.values.text();
  switch (taint.maker) {
    case Maker::kAllocation:
      return fmt::format("Memory from {} is used before it is written. It held {}.",
                         node.recorded_subject(), amount);
    case Maker::kUnseen:
      return unseen_story(node, leaf, taint);
    case Maker::kInput:
      taint.site.phase = Phase::kInput;
      return fmt::format("The data already has {} when it is given to {} as {}.", amount,
                         node.recorded_subject(), leaf.slot);
    case Maker::kWeights: {
      const std::string name = weight_name(node, leaf);
      const size_t dot = name.rfind('.');
      taint.site.move_to(name.substr(0, dot == std::string::npos ? 0 : dot));
      if (taint.site.phase == Phase::kInput) taint.site.phase = Phase::kForward;
      return fmt::format("{} already has {} before it is used.", name, amount);
    }
    case Maker::kOptimizerState:
      return fmt::format("The optimizer's {} for {} already has {} before this update.",
                         leaf.slot.substr(leaf.slot.rfind('.') + 1), node.recorded_subject(),
                         amount);
    case Maker::kExchange:
    case Maker::kAbsentRank:
      return fmt::format("{} delivered {}.", node.recorded_subject(), amount);
    default:
      return explain_birth(graph, port);
  }
}

void add_saved(const Graph& graph, const Leaf& leaf, std::vector<Exhibit>& exhibits,
               const std::string& prefix = "") {
  if (leaf.tensor == nullptr || exhibits.size() == kMostSaved) return;
  if (std::optional<SavedTensor> saved = saved_tensor(graph.trace(), *leaf.tensor))
    exhibits.push_back({prefix + leaf.slot, std::move(*saved)});
}

}  // namespace

void tell_story(const Graph& graph, Port port, Taint& taint) {
  const Node& node = graph[port.node];
  taint.masking = masking_of(graph, port, taint);
  taint.story = story_of(graph, port, taint);
  if (!graph[port].is_output) return add_saved(graph, graph[port], taint.saved);
  add_saved(graph, graph[port], taint.itself);
  for (const size_t record : {node.forward, port.node}) {
    if (record == kNone) continue;
    for (const Leaf& leaf : graph[record].leaves) {
      if (!leaf.is_output)
        add_saved(graph, leaf, taint.saved, record == port.node ? "" : "forward ");
    }
  }
}

}  // namespace tensorprobe
