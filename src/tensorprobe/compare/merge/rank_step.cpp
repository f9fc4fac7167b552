#include "tensorprobe/compare/merge/rank_step.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "tensorprobe/base/hash.h"
#include "tensorprobe/compare/merge/awaited.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

bool is_of_forward_pass(const Record& record) {
  return !record.is_gradient && !record.is_recompute && record.phase <= Phase::kForward &&
         record.kind != RecordKind::kParameterGradients;
}

bool is_message(const Node& node) {
  if (node.family != Family::kCollective && !node.subject.starts_with("Distributed.")) return false;
  return node.subject.find("send") != kNone || node.subject.find("recv") != kNone;
}

std::string_view place_of(const std::string& frame) {
  return std::string_view(frame).substr(0, frame.find('\n'));
}

const Frames& frames_of(const Graph& graph, size_t node) {
  static const Frames kNoFrames;
  const int stack = graph[node].record->stack;
  return stack < 0 ? kNoFrames : graph.trace().stacks[static_cast<size_t>(stack)];
}

// torch.distributed.pipelining first runs each stage on made-up data, to learn the shapes.
bool is_rehearsal(const Frames& frames) {
  return std::ranges::any_of(frames, [](const std::string& frame) {
    const std::string_view place = place_of(frame);
    return place.find("/torch/distributed/pipelining/") != kNone && place.ends_with("inference, ");
  });
}

// A wrapper's own call, and not one of the model inside it.
bool is_of_wrapper(const Frames& frames) {
  for (const std::string& frame : frames) {
    const std::string_view place = place_of(frame);
    for (const char* folder : {"/torch/distributed/fsdp/", "/torch/distributed/pipelining/",
                               "/torch/nn/parallel/", "/torch/distributed/utils.py"}) {
      if (place.find(folder) != kNone) return true;
    }
    if (place.find("/torch/") == kNone || place.find("/torch/nn/") != kNone) break;
  }
  return false;
}

// DTensor runs an operator on such tensors first, to learn the shape of its result.
bool is_fake(const Leaf& leaf) { return leaf.tensor != nullptr && leaf.tensor->unread == "fake"; }

// FSDP1 leaves a rank an empty stand-in for a parameter that others hold.
bool updates_nothing(const Node& node) {
  const TensorInfo* weight = node.leaves.empty() ? nullptr : node.leaves[0].tensor;
  return node.record->kind == RecordKind::kUpdate && weight != nullptr && !weight->placement &&
         count_of(*weight) == 0;
}

}  // namespace

uint64_t fingerprint(const TensorInfo& tensor) {
  if (!tensor.max || !tensor.min || !tensor.mean || !tensor.norm ||
      !(to_double(*tensor.max) > to_double(*tensor.min))) {
    return 0;
  }
  auto key = static_cast<uint64_t>(count_of(tensor));
  for (const Number& figure : {*tensor.max, *tensor.min, *tensor.mean, *tensor.norm})
    key = mixed(key, std::bit_cast<uint64_t>(to_double(figure)));
  return key;
}

RankStep::RankStep(int64_t rank, Trace trace)
    : rank_(rank), graph_(with_awaited_inputs(std::move(trace))), roles_(graph_.size()) {
  find_bracketed_visits();
  if (visits_.empty()) find_nested_visits();
  describe_visits();
  count_passes();
  place_loose_calls();
  place_gradients();
  place_parameter_gradients();
  drop_plumbing();
}

size_t RankStep::pass_of(size_t node) const {
  return roles_[node].visit == kNone ? 0 : visits_[roles_[node].visit].pass;
}

std::vector<const TensorInfo*> RankStep::data(size_t pass) const {
  for (const Visit& visit : visits_) {
    if (visit.pass == pass && !visit.is_rehearsal) return visit.inputs;
  }
  return {};
}

// Our recordings have a record before each visit, and one after it.
void RankStep::find_bracketed_visits() {
  bool is_open = false;
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Record& record = *graph_[index].record;
    if (!is_of_forward_pass(record)) continue;
    if (record.kind == RecordKind::kInputs && !std::exchange(is_open, true))
      visits_.push_back({record.module});
    if (!is_open) continue;
    roles_[index] = {Stream::kForward, visits_.size() - 1};
    const bool is_end = record.kind == RecordKind::kOutputs || record.kind == RecordKind::kModule;
    if (is_end && record.parent.empty() && record.module == visits_.back().path) is_open = false;
  }
}

void RankStep::find_nested_visits() {
  const std::vector<Trace::Links>& links = graph_.trace().links;
  std::map<size_t, size_t> of_tops;
  for (size_t index = 0; index < graph_.size(); ++index) {
    if (!is_of_forward_pass(*graph_[index].record)) continue;
    size_t top = index;
    for (size_t depth = 0; links[top].parent < links.size() && depth < links.size(); ++depth)
      top = links[top].parent;
    const Record& record = *graph_[top].record;
    if (record.kind != RecordKind::kModule) continue;
    // msprobe does not always mark what is computed again in the backward pass.
    if (record.is_gradient) continue;
    const auto [visit, is_new] = of_tops.try_emplace(top, visits_.size());
    if (is_new) visits_.push_back({record.module});
    roles_[index] = {Stream::kForward, visit->second};
  }
}

void RankStep::describe_visits() {
  for (size_t index = 0; index < graph_.size(); ++index) {
    if (roles_[index].visit == kNone) continue;
    Visit& visit = visits_[roles_[index].visit];
    const Node& node = graph_[index];
    const Record& record = *node.record;
    const bool is_end = record.kind != RecordKind::kCall && record.kind != RecordKind::kBuffers &&
                        record.parent.empty();
    const bool has_inputs = !visit.inputs.empty();
    if (is_end && is_rehearsal(frames_of(graph_, index))) visit.is_rehearsal = true;
    for (const Leaf& leaf : node.leaves) {
      if (leaf.tensor == nullptr) continue;
      if (!parameter_name(node, leaf).empty()) {
        visit.has_weights = true;
      } else if (is_end && (leaf.is_output || record.kind == RecordKind::kOutputs)) {
        visit.outputs.push_back(leaf.tensor);
      } else if (is_end && !has_inputs) {
        visit.inputs.push_back(leaf.tensor);
      }
    }
  }
}

void RankStep::count_passes() {
  std::map<std::string_view, size_t> calls;
  for (const Visit& visit : visits_) calls[visit.path] += visit.is_rehearsal ? 0 : 1;
  size_t common = 0;
  for (const Visit& visit : visits_) {
    if (visit.has_weights) common = std::gcd(common, calls[visit.path]);
  }
  passes_ = std::max<size_t>(common, 1);
  std::map<std::string_view, size_t> seen;
  size_t pass = 0;
  for (Visit& visit : visits_) {
    // One without weights, such as a loss, belongs to the pass before it.
    if (visit.has_weights && !visit.is_rehearsal)
      pass = seen[visit.path]++ / (calls[visit.path] / passes_);
    visit.pass = pass;
  }
}

// Of the calls outside the model, those count that lead to the loss.
void RankStep::place_loose_calls() {
  std::vector<bool> is_differentiated(graph_.size());
  for (const Node& node : graph_.nodes()) {
    if (node.forward != kNone) is_differentiated[node.forward] = true;
  }
  size_t latest = visits_.empty() ? kNone : 0;
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Record& record = *graph_[index].record;
    Role& role = roles_[index];
    if (role.visit != kNone) {
      latest = role.visit;
    } else if (record.kind == RecordKind::kUpdate) {
      role.stream = Stream::kUpdates;
    } else if (is_message(graph_[index])) {
      role.stream = Stream::kPlumbing;
      const int64_t* peer = record.collective["peer"].integer();
      if (peer != nullptr && record.phase == Phase::kForward) neighbours_.insert(*peer);
    } else if (is_of_forward_pass(record) && (is_differentiated[index] || visits_.empty())) {
      role = {Stream::kForward, latest};
    }
  }
}

void RankStep::place_gradients() {
  // What runs inside a backward pass ends before the gradient that it is for.
  Role next;
  for (size_t index = graph_.size(); index-- > 0;) {
    const Node& node = graph_[index];
    const Record& record = *node.record;
    if (record.kind == RecordKind::kParameterGradients || roles_[index].stream != Stream::kLoop)
      continue;
    if (node.forward != kNone && roles_[node.forward].stream == Stream::kForward) {
      roles_[index] = next = {Stream::kBackward, roles_[node.forward].visit};
    } else if (record.is_gradient || record.is_recompute || record.phase == Phase::kBackward) {
      const bool is_of_loop =
          node.forward != kNone && is_of_forward_pass(*graph_[node.forward].record);
      if (!is_of_loop) roles_[index] = next;
    }
  }
}

// A module's n-th record of them is of the n-th pass. If it has not one for each, they are sums.
void RankStep::place_parameter_gradients() {
  std::map<std::string_view, std::vector<size_t>> of_modules;
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Record& record = *graph_[index].record;
    if (record.kind == RecordKind::kParameterGradients) of_modules[record.module].push_back(index);
  }
  for (const auto& [module, nodes] : of_modules) {
    std::vector<size_t> visits(passes_, kNone);
    for (size_t visit = 0; visit < visits_.size(); ++visit) {
      if (!visits_[visit].is_rehearsal && is_inside(module, visits_[visit].path))
        visits[visits_[visit].pass] = visit;
    }
    const bool is_regular = nodes.size() == passes_;
    for (size_t at = 0; at < nodes.size(); ++at)
      roles_[nodes[at]] =
          is_regular ? Role{Stream::kBackward, visits[at]} : Role{Stream::kPlumbing};
  }
}

void RankStep::drop_plumbing() {
  std::map<int, bool> of_stacks;
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Node& node = graph_[index];
    const Record& record = *node.record;
    Role& role = roles_[index];
    bool is_dropped = record.kind == RecordKind::kBuffers || updates_nothing(node) ||
                      (role.visit != kNone && visits_[role.visit].is_rehearsal) ||
                      (node.forward != kNone && roles_[node.forward].stream == Stream::kPlumbing);
    if (!is_dropped && record.kind == RecordKind::kCall) {
      const auto [known, is_new] = of_stacks.try_emplace(record.stack);
      if (is_new) known->second = is_of_wrapper(frames_of(graph_, index));
      is_dropped = known->second || std::ranges::any_of(node.leaves, is_fake);
    }
    if (is_dropped) role.stream = Stream::kPlumbing;
  }
}

}  // namespace tensorprobe::merge
