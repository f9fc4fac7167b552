#include "tensorprobe/nan/symptoms.h"

#include <algorithm>
#include <set>
#include <unordered_set>

namespace tensorprobe {
namespace {

bool is_root(const Record& record) {
  return record.kind == RecordKind::kModule && record.parent.empty() && !record.is_recompute &&
         record.module.find('.') == std::string::npos;
}

class SymptomFinder {
 public:
  SymptomFinder(const Graph& graph, const TaintFlow& flow, const Taints& taints)
      : graph_(graph), flow_(flow), taints_(taints) {
    for (size_t node = 0; node < graph.size(); ++node) survey(node);
  }

  std::vector<Symptom> find() {
    for (size_t node = 0; node < graph_.size(); ++node) {
      for (Port port{node, 0}; port.leaf < graph_[node].leaves.size(); ++port.leaf) {
        if (const size_t taint = flow_.taint_at(port); taint != kNone) examine(port, taint);
      }
    }
    for (const auto& [taint, port] : flow_.added()) {
      const auto follows = [&](size_t source) { return after_model_.contains(source); };
      if (std::ranges::any_of(taints_[taint].sources, follows)) after_model_.insert(taint);
      if (flow_.last_use(taint) == kNone) examine_dead_end(port, taint);
    }
    return std::move(symptoms_);
  }

 private:
  void survey(size_t index) {
    const Node& node = graph_[index];
    const Record& record = *node.record;
    if (record.is_gradient) last_gradient_ = index;
    if (record.kind == RecordKind::kParameterGradients) has_parameter_gradients_ = true;
    if (record.kind == RecordKind::kOutputs ||
        (is_root(record) && !record.is_gradient && record.raised.empty())) {
      last_return_ = index;
    }
    if (node.forward != kNone) {
      differentiated_.insert(node.forward);
      const Node& forward = graph_[node.forward];
      const size_t result = first_result(forward);
      sees_loss_ = sees_loss_ || (forward.is_outside_modules() && result != kNone &&
                                  element_count(forward.leaves[result].tensor->shape) == 1);
      for (const Port producer : graph_[node.forward].producers) {
        if (producer && !graph_[node.forward].has_children) inside_autograd_.insert(producer);
      }
    }
    for (const Leaf& leaf : node.leaves) {
      if (record.kind == RecordKind::kUpdate && leaf.slot == "input.1" && leaf.tensor != nullptr &&
          !non_finite_of(*leaf.tensor)) {
        mended_.insert(node.subject);
      }
    }
  }

  // A single number that a backward pass starts from, or that a model returns to that end.
  bool is_loss(Port port, const Taint& taint) const {
    if (taint.values.size != 1 || graph_[port.node].record->phase != Phase::kForward) return false;
    if (leaves_model(graph_[port.node], graph_[port])) {
      return graph_[port].tensor->requires_grad == true && last_gradient_ != kNone;
    }
    return graph_[port].is_output && differentiated_.contains(port.node) &&
           !inside_autograd_.contains(port) && graph_[port.node].is_outside_modules();
  }

  void examine(Port port, size_t number) {
    const Node& node = graph_[port.node];
    const Leaf& leaf = graph_[port];
    const Taint& taint = taints_[number];
    if (is_loss(port, taint)) {
      add(number, Harm::kLoss);
    } else if (is_parameter_gradient(node, leaf)) {
      if (!mended_.contains(parameter_name(node, leaf))) add(number, Harm::kGradient);
    } else if (node.record->kind == RecordKind::kUpdate && leaf.is_output) {
      const TensorInfo* before = node.leaves.front().tensor;
      if (before == nullptr || non_finite_of(*before).count() < taint.values.count()) {
        add(number, Harm::kUpdate);
      }
    } else if (leaves_model(node, leaf)) {
      after_model_.insert(number);
      const size_t use = flow_.last_use(number);
      const bool is_last = use == kNone || use <= port.node || graph_[use].record->is_gradient;
      if (is_last) add(number, node.record->is_gradient ? Harm::kGradient : Harm::kOutput);
    } else if (is_state(node, leaf, taint)) {
      add(number, Harm::kState);
    }
  }

  // A buffer may be a mask or a cache, and a parameter may forbid something with -Inf.
  static bool is_state(const Node& node, const Leaf& leaf, const Taint& taint) {
    if (taint.values.is_only_negative) return false;
    const bool is_parameter =
        leaf.slot.starts_with("parameters.") ||
        (!parameter_name(node, leaf).empty() && leaf.tensor->requires_grad == true);
    return is_parameter || taint.maker == Maker::kOptimizerState;
  }

  void examine_dead_end(Port port, size_t number) {
    const Node& node = graph_[port.node];
    const Record& record = *node.record;
    const Taint& taint = taints_[number];
    if (taint.maker == Maker::kWeights || is_parameter_gradient(node, graph_[port])) return;
    const bool is_cut_off = !graph_.trace().is_finished;
    if (record.is_gradient) {
      // What a module passes back may be dropped unseen by the code around it.
      if (record.kind == RecordKind::kCall || !has_parameter_gradients_) {
        add(number, Harm::kGradient);
      } else if (is_cut_off) {
        add(number, Harm::kResult);
      }
      return;
    }
    const bool is_in_model = !node.is_outside_modules() && record.kind != RecordKind::kSaved;
    if (is_in_model && last_return_ != kNone && port.node <= last_return_) return;
    const bool is_skipped_loss =
        taint.values.size == 1 && graph_[port].tensor->requires_grad == true;
    // Without a loss or a model's output in sight, any result may be the one that matters.
    const bool is_final = last_gradient_ == kNone || (!sees_loss_ && last_return_ == kNone) ||
                          (is_cut_off && last_gradient_ < port.node);
    if (after_model_.contains(number)) {
      add(number, Harm::kOutput);
    } else if (is_final || is_skipped_loss) {
      add(number, Harm::kResult);
    }
  }

  void add(size_t taint, Harm harm) { symptoms_.push_back({taint, harm}); }

  const Graph& graph_;
  const TaintFlow& flow_;
  const Taints& taints_;
  size_t last_gradient_ = kNone;
  size_t last_return_ = kNone;  // Of a root module.
  bool sees_loss_ = false;
  bool has_parameter_gradients_ = false;
  std::unordered_set<size_t> differentiated_;    // Forward records that have a backward one.
  std::set<Port> inside_autograd_;               // Results that such a record takes.
  std::unordered_set<std::string_view> mended_;  // Parameters updated from a finite gradient.
  std::unordered_set<size_t> after_model_;
  std::vector<Symptom> symptoms_;
};

}  // namespace

std::vector<Symptom> find_symptoms(const Graph& graph, const TaintFlow& flow,
                                   const Taints& taints) {
  return SymptomFinder(graph, flow, taints).find();
}

bool leaves_model(const Node& node, const Leaf& leaf) {
  return node.record->kind == RecordKind::kOutputs || (leaf.is_output && is_root(*node.record));
}

}  // namespace tensorprobe
