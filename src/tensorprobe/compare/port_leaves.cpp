#include "tensorprobe/compare/port_leaves.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "tensorprobe/compare/other_forms.h"
#include "tensorprobe/compare/settings.h"
#include "tensorprobe/noise/vocabulary.h"

namespace tensorprobe {
namespace {

double error_between(const TensorInfo& target, const TensorInfo& golden) {
  return std::min(2.0, measure(target, golden, nullptr).error());
}

bool is_float(const TensorInfo& tensor) { return rounding_of(tensor) > 0; }

// The tensors that a call takes or returns, in one run. If a second call adds its bias, they are
// those of both, without the product that goes from one to the other.
std::vector<Port> tensors_of(const Graph& graph, size_t first, size_t last, bool are_outputs) {
  std::vector<Port> ports;
  for (const size_t node : {first, last}) {
    const bool is_second = node != first;
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      const Leaf& leaf = graph[port];
      if (leaf.tensor == nullptr || leaf.is_output != are_outputs) continue;
      if (are_outputs ? node == last : !is_second || leaf.slot != "input.0") ports.push_back(port);
    }
    if (first == last) break;
  }
  return ports;
}

// The inputs, or the outputs, of a pair of records.
class TensorMatcher {
 public:
  TensorMatcher(const StepPair& pair, size_t node, bool are_outputs) : pair_(pair) {
    const Alignment& alignment = pair.alignment;
    const size_t first = alignment.first_part(0, node);
    const size_t other = alignment.golden_of[node];
    targets_ = tensors_of(pair.target, first, alignment.last_part(0, first), are_outputs);
    goldens_ = tensors_of(pair.golden, other, alignment.last_part(1, other), are_outputs);
    const Node& own = pair.target[first];
    // A wrapper takes the labels too, and returns the loss.
    const bool is_wrapped = own.record->kind != RecordKind::kCall &&
                            alignment.target_paths(own.record->module).empty() &&
                            alignment.target_paths.prefix != alignment.golden_paths.prefix;
    const bool is_given =
        own.record->kind == RecordKind::kInputs || own.record->kind == RecordKind::kOutputs;
    // Beside its result, a normalisation returns whichever statistics its gradient needs.
    if (are_outputs && own.family == Family::kNormalization) drop_statistics();
    pair_by_name(false);
    if (own.record->kind == RecordKind::kModule ||
        own.record->kind == RecordKind::kParameterGradients)
      pair_by_name(true);
    if (own.record->kind == RecordKind::kParameterGradients ||
        own.record->kind == RecordKind::kBuffers) {
      return;
    }
    const bool is_untouched = pairs_.empty();
    pair_in_order();
    uncross();
    if ((are_outputs || is_given) && !is_wrapped && is_untouched && pairs_.empty() &&
        !targets_.empty() && !goldens_.empty()) {
      pairs_.emplace(targets_[0], goldens_[0]);  // Their shapes differ, and that is a finding.
    }
  }

  const std::map<Port, Port>& pairs() const { return pairs_; }

 private:
  std::string name_of(size_t side, Port port) const {
    const Graph& graph = side == 0 ? pair_.target : pair_.golden;
    const Node& node = graph[port.node];
    std::string name = parameter_name(node, graph[port]);
    if (name.empty() && node.record->kind == RecordKind::kBuffers)
      name = graph[port].slot.substr(graph[port].slot.find('.') + 1);
    return (side == 0 ? pair_.alignment.target_paths : pair_.alignment.golden_paths)(name);
  }

  void drop_statistics() {
    for (size_t side = 0; side < 2; ++side) {
      std::vector<Port>& ports = side == 0 ? targets_ : goldens_;
      const Port first = ports.empty() ? Port{} : ports[0];
      std::erase_if(ports, [&](Port port) { return port != first && name_of(side, port).empty(); });
    }
  }

  // Two modules that a data mapping has paired have paths that differ.
  void pair_by_name(bool is_by_last_part) {
    const auto key = [&](size_t side, Port port) {
      const std::string name = name_of(side, port);
      return is_by_last_part ? common_path(name.substr(name.rfind('.') + 1)) : name;
    };
    std::multimap<std::string, Port> named;
    for (const Port port : goldens_) {
      if (std::string name = key(1, port); !name.empty() && !taken_.contains(port))
        named.emplace(std::move(name), port);
    }
    for (const Port port : targets_) {
      const auto found = named.find(key(0, port));
      if (found == named.end() || pairs_.contains(port)) continue;
      take(port, found->second);
      named.erase(found);
    }
  }

  bool may_pair(Port target, Port golden) const {
    const Leaf& t = pair_.target[target];
    const Leaf& g = pair_.golden[golden];
    return !taken_.contains(golden) && count_of(*t.tensor) == count_of(*g.tensor) &&
           is_float(*t.tensor) == is_float(*g.tensor) && !t.slot.starts_with("parameters.") &&
           !g.slot.starts_with("parameters.");
  }

  // The first that fits, unless the values show that it is another.
  void pair_in_order() {
    constexpr double kClearlyCloser = 10;
    constexpr double kSurelySame = 1e-6;
    for (const Port port : targets_) {
      if (pairs_.contains(port)) continue;
      Port best;
      double least = 0;
      for (const Port other : goldens_) {
        if (!may_pair(port, other)) continue;
        const double error = error_between(*pair_.target[port].tensor, *pair_.golden[other].tensor);
        if (!best || kClearlyCloser * error < least)
          std::tie(best, least) = std::pair(other, error);
        if (least < kSurelySame) break;
      }
      if (best) take(port, best);
    }
  }

  // In a + b for b + a, one term may be far off, but the other is not.
  void uncross() {
    if (pairs_.size() != 2) return;
    auto& [a, of_a] = *pairs_.begin();
    auto& [b, of_b] = *pairs_.rbegin();
    const auto error = [&](Port target, Port golden) {
      return error_between(*pair_.target[target].tensor, *pair_.golden[golden].tensor);
    };
    const double straight = std::min(error(a, of_a), error(b, of_b));
    if (name_of(0, a).empty() && name_of(0, b).empty() &&
        pair_.target[a].tensor->shape == pair_.target[b].tensor->shape &&
        2 * std::min(error(a, of_b), error(b, of_a)) < straight) {
      std::swap(of_a, of_b);
    }
  }

  void take(Port target, Port golden) {
    pairs_.emplace(target, golden);
    taken_.insert(golden);
  }

  const StepPair& pair_;
  std::vector<Port> targets_;
  std::vector<Port> goldens_;
  std::map<Port, Port> pairs_;
  std::set<Port> taken_;
};

void pair_update(const StepPair& pair, size_t node, std::vector<Port>& ports) {
  const size_t other = pair.alignment.golden_of[node];
  const std::vector<Leaf>& leaves = pair.golden[other].leaves;
  for (size_t leaf = 0; leaf < ports.size(); ++leaf) {
    const Leaf& own = pair.leaf({node, leaf});
    const auto found = std::ranges::find(leaves, own.slot, &Leaf::slot);
    const bool is_option = own.tensor == nullptr && own.slot.starts_with("kwargs.");
    if (found != leaves.end() && !is_option)
      ports[leaf] = {other, static_cast<size_t>(found - leaves.begin())};
  }
}

// In the gradient record of the golden run's call, or in that of its bias.
Port gradient_of(const StepPair& pair, size_t record, Port tensor, bool is_output) {
  for (const size_t node : {record, pair.alignment.last_part(1, record)}) {
    for (Port port{node, 0}; port.leaf < pair.golden[node].leaves.size(); ++port.leaf) {
      if (pair.golden[port].is_output == is_output && differentiated(pair.golden, port) == tensor)
        return port;
    }
  }
  return {};
}

void pair_gradients(const StepPair& pair, size_t node, std::vector<Port>& ports) {
  const size_t other = pair.alignment.golden_of[node];
  if (!pair.are_both_ours() || pair.target[node].forward == kNone ||
      pair.golden[other].forward == kNone) {
    // Only the gradient that comes in is sure to be the same one.
    const size_t last = pair.alignment.last_part(1, other);
    const auto has_incoming = [](const Node& of) {
      return !of.leaves.empty() && !of.leaves[0].is_output && of.leaves[0].tensor != nullptr;
    };
    const bool is_of_other_result = is_activated_in_one(pair, pair.target[node].forward);
    if (pair.alignment.last_part(0, node) == node && !is_of_other_result &&
        has_incoming(pair.target[node]) && has_incoming(pair.golden[last]) &&
        count_of(*pair.leaf({node, 0}).tensor) == count_of(*pair.golden[last].leaves[0].tensor)) {
      ports[0] = {last, 0};
    }
    return;
  }
  for (Port port{node, 0}; port.leaf < ports.size(); ++port.leaf) {
    const Port forward = differentiated(pair.target, port);
    if (const Port tensor = forward ? pair.golden_port(forward) : Port{})
      ports[port.leaf] = gradient_of(pair, other, tensor, pair.leaf(port).is_output);
  }
}

}  // namespace

std::vector<Port> port_counterparts(const StepPair& pair, size_t node) {
  const Node& target = pair.target[node];
  const size_t other = pair.alignment.golden_of[node];
  std::vector<Port> ports(target.leaves.size());
  if (target.record->is_gradient) {
    pair_gradients(pair, node, ports);
    return ports;
  }
  if (target.record->kind == RecordKind::kUpdate) {
    pair_update(pair, node, ports);
  } else {
    for (const bool are_outputs : {false, true}) {
      const TensorMatcher matcher(pair, node, are_outputs);
      for (const auto& [own, golden] : matcher.pairs()) {
        if (own.node == node) ports[own.leaf] = golden;
      }
    }
  }
  for (const auto& [own, golden] : shared_settings(target, pair.golden[other])) {
    if (own.leaf != kNone && golden.leaf != kNone) ports[own.leaf] = {other, golden.leaf};
  }
  return ports;
}

}  // namespace tensorprobe
