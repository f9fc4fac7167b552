#include "tensorprobe/compare/history.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensorprobe/kernels/sketch.h"

namespace tensorprobe {
namespace {

// Beyond this, weights have not drifted apart: they never were the same.
constexpr double kMostTypicalDrift = 0.25;
// Running means lie near zero, so their relative error is well above that of what they average.
constexpr double kBufferGain = 16;

double median(std::vector<double>& values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

template <typename Map>
double value_or_zero(const Map& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? 0 : found->second;
}

std::string gathered(std::string_view name) { return std::string(name) + " gathered"; }

}  // namespace

History::Typical History::median_weight(const StepPair& pair) {
  std::vector<double> errors;
  std::vector<double> sizes;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = pair.leaf(port);
      const Measurement& measured = pair.cell(port).measurement;
      if (measured.is_known() && !leaf.is_output && leaf.tensor->requires_grad.value_or(false) &&
          leaf.tensor->shape.size() > 1 &&
          (!parameter_name(node, leaf).empty() || is_unnamed_weight(pair.target, port))) {
        errors.push_back(measured.error());
        sizes.push_back(rms_of(*leaf.tensor));
      }
    }
  }
  return {median(errors), median(sizes)};
}

void History::begin_step(const StepPair& pair) {
  const bool follows = pair.step == last_step_.value_or(-1) + 1;
  has_unseen_past_ = has_unseen_past_ || !follows;
  if (!follows) drift_.clear();
  last_step_ = pair.step;
  typical_ = median_weight(pair);
  if (!follows && typical_.error < kMostTypicalDrift) note_noise(Phase::kForward, typical_.error);
  gradient_errors_.clear();
  reduction_error_ = 0;
  is_training_ = is_training_ || std::ranges::any_of(pair.target.nodes(), [](const Node& node) {
                   return node.record->phase == Phase::kBackward;
                 });
}

void History::renumber(const std::function<size_t(size_t)>& number_of) {
  cause = number_of(cause);
  dormant_cause = number_of(dormant_cause);
  for (const size_t harmless : std::exchange(harmless_causes, {}))
    harmless_causes.insert(number_of(harmless));
  for (auto& [name, setting] : settings) setting = number_of(setting);
}

double History::ambient(Phase phase) const {
  return phase <= Phase::kForward ? forward_noise_ : std::max(forward_noise_, backward_noise_);
}

void History::note_noise(Phase phase, double noise) {
  double& most = phase <= Phase::kForward ? forward_noise_ : backward_noise_;
  most = std::max(most, noise);
}

void History::note_flip(const std::string& record) {
  if (!has_flipped()) first_flip_ = record + " in step " + std::to_string(last_step_.value_or(0));
}

void History::end_step(const StepPair& pair) {
  has_trained_ = is_training_;
  for (size_t index = 0; index < pair.target.size(); ++index) {
    const Node& node = pair.target[index];
    const size_t result = first_result(node);
    if (node.record->kind == RecordKind::kUpdate && result != kNone && pair.golden_node(index)) {
      const double error = pair.cell({index, result}).measurement.error();
      drift_[std::string(node.subject)] = error;
      // FSDP gathers it from shards of other ranks too, where Adam may have magnified more noise.
      const TensorInfo& shard = *node.leaves[result].tensor;
      if (shard.placement && ambient(Phase::kBackward) > 0 && norm_of(shard) > 0) {
        const double share = sketch_norm(node.record->update) / norm_of(shard);
        drift_[gathered(node.subject)] = error + share / 2 / kDriftMargin;
      }
    }
  }
  if (pair.is_between_tools()) return;  // msprobe has no records of updates.
  note_updates(pair.target, pair.alignment.golden_of);
  note_updates(pair.golden, pair.alignment.target_of);
}

// An update that only one run recorded may have happened in the other all the same. If it did not,
// the parameters differ by all of it when they are next used, so half of it is allowed.
void History::note_updates(const Graph& graph, const std::vector<size_t>& counterparts) {
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const size_t result = first_result(node);
    if (node.record->update.empty() || counterparts[index] != kNone || result == kNone) continue;
    const std::string name(node.subject);
    const double norm = norm_of(*node.leaves[result].tensor);
    const double share = norm > 0 ? sketch_norm(node.record->update) / norm : 0;
    drift_[name] = value_or_zero(used_, name) + share / 2 / kDriftMargin;
  }
}

double History::expected_drift(const std::string& name, const TensorInfo& tensor) const {
  const double known = value_or_zero(used_, name);
  if (!tensor.placement && drift_.contains(gathered(name)))
    return std::max(drift_.at(gathered(name)), known);
  if (drift_.contains(name)) return std::max(drift_.at(name), known);
  if (!tensor.requires_grad.value_or(false)) {
    return has_past() || used_.contains(name) ? std::max(known, kBufferGain * forward_noise_) : 0;
  }
  // It was trained out of sight. If the steps before were compared, their noise bounds the drift.
  const double noise = ambient(Phase::kBackward);
  const double most = has_unseen_past_
                          ? kMostTypicalDrift
                          : std::min(kMostTypicalDrift, kDriftMargin * std::sqrt(noise));
  if (!has_past() || typical_.error == 0 || typical_.error > most) return known;
  const double drift = std::max(known, 8 * std::max(typical_.error, noise));
  // One that began at zero may differ by any share of itself, but not by more than a weight's size.
  const bool may_be_all_drift = tensor.shape.size() <= 1 && rms_of(tensor) < typical_.rms;
  return may_be_all_drift ? 1 : std::min(drift, kMostTypicalDrift / 2);
}

double History::closest_call(const std::string& tensor) const {
  return value_or_zero(close_calls_, tensor);
}

void History::note_close_call(const std::string& tensor, double share) {
  close_calls_[tensor] = std::max(closest_call(tensor), share);
}

void History::note_delivery(double distance_of_gradients) {
  reduction_error_ = std::max(reduction_error_, distance_of_gradients);
}

void History::note_use(const std::string& name, double error) { used_[name] = error; }

double History::gradient_error(const std::string& name) const {
  return value_or_zero(gradient_errors_, name);
}

void History::note_gradient(const std::string& name, double distance) {
  gradient_errors_[name] += distance;
}

double History::worst_gradient_error(const std::string& name) const {
  return value_or_zero(worst_gradient_errors_, name);
}

double History::hidden_distance(const std::string& name) const {
  return value_or_zero(hidden_distances_, name);
}

void History::note_update(const std::string& name, double gradient_error, double hidden) {
  hidden_distances_[name] = std::max(hidden_distance(name), hidden);
  worst_gradient_errors_[name] = std::max(worst_gradient_error(name), gradient_error);
}

}  // namespace tensorprobe
