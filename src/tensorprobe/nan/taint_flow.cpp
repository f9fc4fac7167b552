#include "tensorprobe/nan/taint_flow.h"

#include <algorithm>

#include "tensorprobe/compare/garbage.h"
#include "tensorprobe/noise/measurement.h"
#include "tensorprobe/recording/native_names.h"

namespace tensorprobe {
namespace {

// Where the way is unknown, this many of the latest taints are taken for possible sources.
constexpr size_t kMostSuspects = 16;

bool holds(const std::vector<size_t>& list, size_t item) {
  return std::ranges::find(list, item) != list.end();
}

bool is_float_result(const Leaf& leaf) {
  return leaf.is_output && leaf.tensor != nullptr && rounding_of(*leaf.tensor) > 0;
}

bool is_backward(const Record& record) {
  return record.phase == Phase::kBackward || record.phase == Phase::kOptimizer;
}

// Whether a call takes only the shape or the memory of this input.
bool is_template(const Node& node, const Leaf& leaf) {
  if (node.record->kind != RecordKind::kCall || node.record->is_gradient) return false;
  if (leaf.slot.starts_with("kwargs.out") &&
      leaf.slot.find_first_not_of(".0123456789", 10) == std::string::npos) {
    return true;
  }
  const std::string_view name = node.subject.substr(node.subject.rfind('.') + 1);
  if (node.family == Family::kAddProduct) {
    return leaf.slot == "input.0" && std::ranges::any_of(node.leaves, [](const Leaf& other) {
             const Number* beta = other.slot == "kwargs.beta" && other.argument != nullptr
                                      ? (*other.argument)["value"].number()
                                      : nullptr;
             return beta != nullptr && to_double(*beta) == 0;
           });
  }
  if (leaf.slot == "input.1") return name.ends_with("_as");
  return leaf.slot == "input.0" && (name.ends_with("_like") || name.starts_with("new_") ||
                                    name == "copy_" || name == "fill_" || name == "zero_");
}

// What the numbers among a record's arguments hold.
NonFinite constants_of(const Node& node, bool of_outputs) {
  for (const Leaf& leaf : node.leaves) {
    if (leaf.argument == nullptr || leaf.is_output != of_outputs) continue;
    if (const NonFinite found = non_finite_of(*leaf.argument)) return found;
  }
  return {};
}

bool shows_inputs(const Node& node) {
  const bool is_by_hand =
      node.record->op == kScopeClass || node.record->name.starts_with(kSavedPrefix);
  if (is_by_hand && node.record->args.empty()) return false;
  return node.record->has_inputs && node.record->kind != RecordKind::kSaved &&
         std::ranges::all_of(float_inputs(node), [&](size_t leaf) {
           const TensorInfo& tensor = *node.leaves[leaf].tensor;
           return has_values(tensor) || element_count(tensor.shape) == 0;
         });
}

Maker maker_of(const Node& node, const NonFinite& made) {
  if (node.family == Family::kUninitialized) return Maker::kAllocation;
  if (!shows_inputs(node)) return Maker::kUnseen;
  if (node.family == Family::kCollective && !node.record->is_gradient) return Maker::kExchange;
  if (node.record->kind == RecordKind::kModule) {
    return node.family == Family::kUnknown ? Maker::kModule : Maker::kCall;
  }
  if (node.record->kind == RecordKind::kUpdate) return Maker::kCall;
  const NonFinite constant = constants_of(node, false);
  const bool is_from_a_list = node.family == Family::kMove && !node.record->opaque.empty();
  return is_from_a_list || (constant && constant.has_nan == made.has_nan) ? Maker::kConstant
                                                                          : Maker::kCall;
}

}  // namespace

bool is_whole(const Graph& graph) {
  // A list or a scope would have dropped the model's inputs too.
  const auto is_inputs = [](const Record& record) { return record.kind == RecordKind::kInputs; };
  const auto has_sides = [](const Record& record) {
    return record.has_inputs && record.has_outputs;
  };
  const std::vector<Record>& records = graph.trace().records;
  return std::ranges::any_of(records, is_inputs) && std::ranges::all_of(records, has_sides);
}

TaintFlow::TaintFlow(const Graph& graph, const Location& location,
                     std::span<const Exchange> exchanges, const Fingerprints& earlier,
                     Taints& taints)
    : graph_(graph), location_(location), earlier_(earlier), taints_(taints), sums_(graph) {
  for (const Exchange& exchange : exchanges) exchanges_[exchange.node] = &exchange;
  for (size_t node = 0; node < graph.size(); ++node) {
    const Record& record = *graph[node].record;
    nodes_by_name_[record.name] = node;
    has_tree_ = has_tree_ || graph[node].has_children;
    if (record.kind == RecordKind::kModule && record.is_gradient) {
      module_gradients_[record.module].push_back(node);
    }
  }
  is_whole_ = is_whole(graph);
  shows_all_calls_ = is_whole_ && (graph.trace().level == "L1" || graph.trace().level == "mix");
  for (; now_ < graph.size(); ++now_) visit(now_);
}

size_t TaintFlow::taint_at(Port port) const {
  const auto found = resolved_.find(port);
  return found == resolved_.end() ? kNone : found->second;
}

size_t TaintFlow::last_use(size_t taint) const {
  const auto found = fates_.find(taint);
  return found == fates_.end() ? kNone : found->second.last_use;
}

void TaintFlow::visit(size_t node) {
  const Node& own = graph_[node];
  std::vector<size_t> operands;
  add_operands(node, operands);
  bool is_tainted = false;
  for (Port port{node, 0}; port.leaf < own.leaves.size(); ++port.leaf) {
    if (!graph_[port].is_output || is_ignored(port)) continue;
    const size_t taint = resolve(port);
    if (taint == kNone) continue;
    is_tainted = true;
    results_by_scope_[own.record->parent].push_back(taint);
  }
  if (!operands.empty() && constants_of(own, true)) last_number_ = operands.front();
  const bool only_passes_on = own.has_children || exchanges_.contains(node);
  if (is_tainted || only_passes_on || std::ranges::none_of(own.leaves, is_float_result)) return;
  for (const size_t taint : operands) fates_[taint] = {node, true};
}

bool TaintFlow::is_ignored(Port port) const {
  const auto found = exchanges_.find(port.node);
  if (found == exchanges_.end()) return is_template(graph_[port.node], graph_[port]);
  return !holds(graph_[port].is_output ? found->second->received : found->second->sent, port.leaf);
}

size_t TaintFlow::resolve(Port port) {
  const Leaf& leaf = graph_[port];
  if (leaf.tensor == nullptr || !non_finite_of(*leaf.tensor)) return kNone;
  // The entry also stops a damaged recording whose records lie inside each other.
  const auto [entry, is_new] = resolved_.try_emplace(port, kNone);
  if (!is_new) return entry->second;
  size_t taint = find_known(port);
  if (taint == kNone) {
    const bool is_made_here = leaf.is_output && !is_parameter_gradient(graph_[port.node], leaf);
    taint = is_made_here ? add_result(port) : add_arrival(port);
  }
  return entry->second = taint;
}

// The taint of a tensor that was seen before.
size_t TaintFlow::find_known(Port port) {
  const Node& node = graph_[port.node];
  const Leaf& leaf = graph_[port];
  if (const Port producer = node.producers[port.leaf]; producer && taint_at(producer) != kNone) {
    return taint_at(producer);
  }
  const bool is_parameters = is_parameter_gradient(node, leaf);
  if (leaf.is_output && !is_parameters) return kNone;
  const auto is_tainted = [&](Port addend) { return taint_at(addend) != kNone; };
  if (is_parameters || std::ranges::any_of(sums_.addends(port), is_tainted)) return kNone;
  const std::string weight = parameter_name(node, leaf);
  if (const auto found = weights_.find(weight); found != weights_.end()) return found->second;
  const uint64_t print = fingerprint(*leaf.tensor);
  if (const auto found = fingerprints_.find(print); found != fingerprints_.end()) {
    // A gradient that is NaN throughout looks like the tensor that it belongs to.
    const bool is_gradient = taints_[found->second].site.phase == Phase::kBackward;
    if (is_gradient || !node.record->is_gradient) return found->second;
  }
  const auto found = earlier_.find(print);
  // Each step's gradients are its own.
  return found == earlier_.end() || is_backward(*node.record) ? kNone : found->second;
}

// If finite values were last written to the tensor through a view: the taint of what that views.
size_t TaintFlow::find_base(Port port) const {
  for (Port at = graph_[port.node].producers[port.leaf]; at;
       at = graph_[at.node].producers.front()) {
    if (const size_t taint = taint_at({at.node, 0}); taint != kNone) return taint;
  }
  return kNone;
}

size_t TaintFlow::add_result(Port port) {
  const Node& node = graph_[port.node];
  const Record& record = *node.record;
  const Maker maker = is_scratch(node, graph_[port])
                          ? Maker::kAllocation
                          : maker_of(node, non_finite_of(*graph_[port].tensor));
  std::vector<size_t> sources;
  if (maker == Maker::kAllocation || exchanges_.contains(port.node)) {
    return add(port, maker == Maker::kAllocation ? maker : Maker::kExchange, {});
  }
  if (node.has_children) {
    sources = suspects_in(record.name, is_backward(record));
  } else {
    if (maker == Maker::kUnseen) sources = suspects_in(record.parent, is_backward(record));
    if (record.kind == RecordKind::kModule && !has_tree_) add_inner(record, sources);
    add_operands(port.node, sources);
    if (node.forward != kNone) add_saved(node.forward, sources);
  }
  if (last_number_ != kNone && constants_of(node, false).has_nan) sources.push_back(last_number_);
  return add(port, maker, std::move(sources));
}

// No record made this tensor.
size_t TaintFlow::add_arrival(Port port) {
  const Node& node = graph_[port.node];
  const Record& record = *node.record;
  const Leaf& leaf = graph_[port];
  std::vector<size_t> sources;
  for (const Port addend : sums_.addends(port)) {
    if (taint_at(addend) != kNone) sources.push_back(taint_at(addend));
  }
  if (is_parameter_gradient(node, leaf)) {
    return add(port, Maker::kUnseen,
               sources.empty() ? suspects_of_parameter_gradient(port) : std::move(sources));
  }
  if (!sources.empty()) return add(port, Maker::kUnseen, std::move(sources));
  const std::string weight = parameter_name(node, leaf);
  if (!weight.empty() || record.kind == RecordKind::kBuffers) {
    const size_t taint = add(port, Maker::kWeights, {});
    if (!weight.empty()) weights_[weight] = taint;
    return taint;
  }
  if (record.kind == RecordKind::kUpdate) return add(port, Maker::kOptimizerState, {});
  if (record.kind == RecordKind::kInputs) return add(port, Maker::kInput, {});
  if (const size_t base = find_base(port); base != kNone) return add(port, Maker::kUnseen, {base});

  sources = suspects_in(record.parent, is_backward(record));
  const bool is_data = shows_all_calls_ && !is_backward(record) && node.is_outside_modules();
  if (shows_all_calls_ && !is_backward(record)) {
    // Only a view can have been left out, and no view turns Inf into NaN.
    const bool has_nan = non_finite_of(*leaf.tensor).has_nan;
    std::erase_if(sources, [&](size_t taint) { return taints_[taint].values.has_nan != has_nan; });
  }
  return add(port, is_data && sources.empty() ? Maker::kInput : Maker::kUnseen, std::move(sources));
}

size_t TaintFlow::add(Port port, Maker maker, std::vector<size_t> sources) {
  const Node& node = graph_[port.node];
  const TensorInfo& tensor = *graph_[port].tensor;
  Taint taint{site_of(graph_, port.node, location_), non_finite_of(tensor), maker,
              graph_[port].is_output && maker != Maker::kUnseen ? node.family : Family::kUnknown};
  std::ranges::sort(sources);
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  for (const size_t source : sources) {
    fates_[source].last_use = now_;
    // Inf can turn into NaN, but NaN never into Inf.
    if (taint.values.has_nan || taints_[source].values.has_inf) taint.sources.push_back(source);
  }
  const size_t number = taints_.size();
  taints_.push_back(std::move(taint));
  added_.emplace_back(number, port);
  fingerprints_[fingerprint(tensor)] = number;
  (is_backward(*node.record) ? of_backward_ : of_forward_).push_back(number);
  return number;
}

void TaintFlow::add_operands(size_t node, std::vector<size_t>& out) {
  for (Port port{node, 0}; port.leaf < graph_[node].leaves.size(); ++port.leaf) {
    if (graph_[port].is_output || is_ignored(port)) continue;
    if (const size_t taint = resolve(port); taint != kNone) out.push_back(taint);
  }
}

// A backward formula may read anything that its forward call had.
void TaintFlow::add_saved(size_t forward, std::vector<size_t>& out) {
  if (graph_[forward].family == Family::kMove || graph_[forward].family == Family::kSum) return;
  for (Port port{forward, 0}; port.leaf < graph_[forward].leaves.size(); ++port.leaf) {
    if (taint_at(port) != kNone) out.push_back(taint_at(port));
  }
  if (graph_[forward].has_children) add_live(results_by_scope_[graph_[forward].record->name], out);
}

void TaintFlow::add_live(const std::vector<size_t>& taints, std::vector<size_t>& out) const {
  for (const size_t taint : std::span(taints).last(std::min(taints.size(), kMostSuspects))) {
    const auto fate = fates_.find(taint);
    if (fate == fates_.end() || !fate->second.is_absorbed) out.push_back(taint);
  }
}

// Without construct.json, only their paths say which records lie inside a module's.
void TaintFlow::add_inner(const Record& module, std::vector<size_t>& out) const {
  std::vector<size_t> latest;
  add_live(is_backward(module) ? of_backward_ : of_forward_, latest);
  std::ranges::copy_if(latest, std::back_inserter(out), [&](size_t taint) {
    return module.module.empty() ||
           (taints_[taint].site.module() + ".").starts_with(module.module + ".");
  });
}

// What code that has no records, inside the record of this name, may have read.
std::vector<size_t> TaintFlow::suspects_in(const std::string& scope, bool is_backward) {
  std::vector<size_t> suspects;
  if (!is_backward || !scope.empty() || !shows_all_calls_) {
    add_live(results_by_scope_[scope], suspects);
  }
  const auto around = nodes_by_name_.find(scope);
  if (around != nodes_by_name_.end()) {
    add_operands(around->second, suspects);
    const size_t forward = graph_[around->second].forward;
    if (forward != kNone && !shows_all_calls_) add_saved(forward, suspects);
  }
  const bool was_cut_off = around == nodes_by_name_.end() && !scope.empty() && !is_backward;
  if (was_cut_off || !is_whole_) add_live(of_forward_, suspects);
  if (is_backward) add_gradients_if_none(suspects);
  return suspects;
}

std::vector<size_t> TaintFlow::suspects_of_parameter_gradient(Port port) {
  std::vector<size_t> suspects;
  const std::vector<size_t>& passes = module_gradients_[graph_[port.node].record->module];
  if (graph_[port].is_output && !shows_all_calls_ && !passes.empty()) {
    // The module's own backward record may come just before this one or just after.
    const size_t nearest = std::ranges::min(passes, {}, [&](size_t node) {
      return std::max(node, port.node) - std::min(node, port.node);
    });
    add_operands(nearest, suspects);
    if (graph_[nearest].forward != kNone) add_saved(graph_[nearest].forward, suspects);
  }
  add_gradients_if_none(suspects);
  return suspects;
}

// A gradient can also come by a way that bypasses the module's results, or from a bucket.
void TaintFlow::add_gradients_if_none(std::vector<size_t>& suspects) const {
  const auto is_gradient = [&](size_t taint) {
    return taints_[taint].site.phase == Phase::kBackward;
  };
  if (!is_whole_ || std::ranges::none_of(suspects, is_gradient)) add_live(of_backward_, suspects);
}

}  // namespace tensorprobe
