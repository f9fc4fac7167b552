#include "tensorprobe/compare/judge.h"

#include <algorithm>
#include <set>

#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/omissions.h"
#include "tensorprobe/compare/tolerance.h"

namespace tensorprobe {
namespace {

// How much of the noise that went into a computation is still assumed after it, unless it is seen.
constexpr double kNoiseMemory = 0.75;

// Whether two tensors are far apart, yet no further than noise alone could take them.
bool is_blind(double error, double allowed) { return allowed >= 1 && error > 0.1; }

// The views that are only ever written into, as out= arguments. What they showed before is unused.
std::vector<bool> find_destinations(const Graph& graph) {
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
  return is_written;
}

class Judge {
 public:
  Judge(StepPair& pair, History& history, bool have_parted)
      : pair_(pair),
        history_(history),
        have_parted_(have_parted),
        lineages_(pair.target.size()),
        tolerance_(pair, history, lineages_) {}

  std::vector<Finding> run() {
    for (size_t node = 0; node < pair_.target.size(); ++node) visit(node);
    for (size_t index = 0; index < suspects_.size() && !has_cause_; ++index) {
      // Nothing that was compared used its result, as with a loss. But its inputs did agree.
      if (suspects_[index].state == State::kOpen && suspects_[index].is_result) confirm(index);
    }
    std::vector<Finding> findings;
    for (Suspect& suspect : suspects_) {
      if (suspect.state == State::kConfirmed) findings.push_back(std::move(suspect.finding));
    }
    if (findings.empty() && !have_parted_ && !history_.has_flipped()) {
      if (auto missing = find_omission(pair_)) findings.push_back(std::move(*missing));
    }
    return findings;
  }

 private:
  enum class State : uint8_t { kOpen, kCleared, kConfirmed };

  // A difference between records that may not be true counterparts. It becomes a finding if it is
  // still there at a pair that is beyond doubt, such as the boundary of the module.
  struct Suspect {
    Finding finding;
    Port port;
    bool is_result;
    State state = State::kOpen;
  };

  void visit(size_t index) {
    const Node& node = pair_.target[index];
    const RecordKind kind = node.record->kind;
    lineages_[index].resize(node.leaves.size());
    const bool is_container = kind == RecordKind::kModule && node.has_children;
    Lineage inputs = node.forward == kNone ? Lineage{} : forward_lineage(node.forward);
    // A choice may come back as a number that the program read out of a tensor.
    if (history_.has_flipped() && takes_other_integers(index)) inputs.is_flipped = true;
    is_past_gradients_ = is_past_gradients_ || node.record->is_gradient;
    for (Port port{index, 0}; port.leaf < node.leaves.size(); ++port.leaf) {
      const Leaf& leaf = pair_.leaf(port);
      if (leaf.tensor == nullptr) continue;
      if (destinations_[index]) {
        pair_.cell(port).is_garbage = lineage(port).is_garbage = true;
        continue;
      }
      const bool was_made_inside =
          node.producers[port.leaf] || is_container || kind == RecordKind::kParameterGradients;
      if (!leaf.is_output) {
        // What a container takes in, or a model holds, matters where it is used. An optimizer's
        // state is made of earlier gradients, which have been judged.
        const bool is_state = kind == RecordKind::kUpdate && leaf.slot.starts_with("kwargs.");
        const bool is_used =
            !is_container && kind != RecordKind::kBuffers && !(is_state && history_.has_past());
        inputs.merge(lineage(port) = arrive(port, is_used));
      } else if (kind == RecordKind::kUpdate) {
        lineage(port) = judge_update(port, inputs);
      } else {
        lineage(port) = was_made_inside ? arrive(port, true) : judge_result(port, inputs);
        note_gradient(port);
      }
      pair_.cell(port).is_garbage = lineage(port).is_garbage;
    }
  }

  bool takes_other_integers(size_t node) const {
    for (Port port{node, 0}; port.leaf < pair_.cells[node].size(); ++port.leaf) {
      const Json* argument = pair_.leaf(port).argument;
      if (argument == nullptr || !pair_.cell(port).measurement.differs) continue;
      const Json& value = (*argument)["value"];
      if (value.integer() != nullptr || value.array() != nullptr) return true;
    }
    return false;
  }

  void note_noise(const Node& node, double noise) {
    // The training loop also handles gradients that are all noise, as when it clips them.
    if (node.record->phase == Phase::kForward && is_past_gradients_ && node.is_outside_modules())
      return;
    history_.note_noise(node.record->phase, noise);
  }

  // Only what could make a gradient differ legitimately; its noise is the tolerance's business.
  Lineage forward_lineage(size_t forward) const {
    Lineage merged;
    for (const Lineage& part : lineages_[forward]) merged.merge(current(part));
    merged.is_garbage = false;
    if (pair_.golden_node(forward) != nullptr) merged.noise = 0;
    return merged;
  }

  Lineage inherited(Port port) const {
    const Node& node = pair_.target[port.node];
    if (const Port from = node.producers[port.leaf])
      return current(lineages_[from.node][from.leaf]);
    // It may have come from anything earlier.
    Lineage unknown;
    const Leaf& leaf = pair_.leaf(port);
    const bool is_weight =
        node.record->phase == Phase::kForward && !parameter_name(node, leaf).empty();
    unknown.is_tainted =
        have_parted_ ||
        (is_weight ? wrong_weights_.contains(parameter_name(node, leaf)) : has_cause_);
    const bool is_training_data =
        history_.is_training() && (node.record->kind == RecordKind::kInputs ||
                                   (node.is_outside_modules() && !is_past_gradients_));
    unknown.is_flipped = history_.has_flipped() && !is_weight && !is_training_data;
    if (node.record->is_gradient && !suspects_.empty() && suspects_.back().state == State::kOpen &&
        suspects_.back().finding.phase == Phase::kBackward) {
      unknown.suspect = suspects_.size() - 1;
    }
    const Measurement& measured = pair_.cell(port).measurement;
    const bool may_hide_noise = measured.differs && node.record->kind == RecordKind::kModule;
    if (!is_weight && (may_hide_noise || !measured.is_known())) {
      unknown.noise = history_.ambient(node.record->phase);
    }
    return unknown;
  }

  // A tensor that this record did not make itself.
  Lineage arrive(Port port, bool is_used) {
    Lineage result = inherited(port);
    Cell& cell = pair_.cell(port);
    if (!cell.measurement.is_known()) return result;
    const Node& node = pair_.target[port.node];
    const Port from = node.producers[port.leaf];
    result.is_tainted =
        result.is_tainted || (has_cause_ && is_parameter_gradient(node, pair_.leaf(port)));
    const bool is_judged = tolerance_.has_common_producer(port);
    const bool is_settled = is_judged && result.suspect == kNone && !result.is_garbage;
    if (is_settled) {
      cell.allowed = pair_.cell(from).allowed;
      cell.outcome = std::min(pair_.cell(from).outcome, Outcome::kConsequence);
      return result;
    }

    Expectation expected = tolerance_.of_arrival(port, result.noise);
    if (is_judged) expected.gain = std::max(expected.gain, gain_allowed_at(from, expected));
    if (passes(port, expected, result)) {
      const std::string parameter = parameter_name(node, pair_.leaf(port));
      if (!from && !parameter.empty() && node.record->phase == Phase::kForward) {
        history_.note_use(parameter, cell.measurement.error());
      } else {
        result.noise = std::max(result.noise, cell.measurement.error() / expected.gain);
      }
      return result;
    }
    if (!is_used || is_excused(port, result) || (result.is_garbage && !reads_values(port)))
      return result;
    result.is_garbage = false;
    blame(port, result, false, [&] { return explain_arrival(pair_, port, result.noise); });
    if (from) lineages_[from.node][from.leaf] = result;
    if (result.is_tainted) wrong_weights_.insert(parameter_name(node, pair_.leaf(port)));
    return result;
  }

  double gain_allowed_at(Port port, const Expectation& expected) const {
    return expected.noise > 0 ? pair_.cell(port).allowed / kTolerance / expected.noise : 1;
  }

  Lineage judge_result(Port port, const Lineage& inputs) {
    const Node& node = pair_.target[port.node];
    const Measurement& measured = pair_.cell(port).measurement;
    const Expectation expected = tolerance_.of_result(port);
    Lineage result = inputs;
    const bool only_moves = node.family == Family::kMove;
    const bool is_exact = expected.noise == 0;
    if (!is_exact)
      result.noise = expected.noise * (only_moves || !measured.is_known() ? 1 : kNoiseMemory);
    if (node.family == Family::kUninitialized) return {.is_garbage = true};
    if (!measured.is_known()) return result;

    if (passes(port, expected, result)) {
      if (is_exact) return result;
      const double seen = measured.error() / expected.gain;
      result.noise = std::max(result.noise, seen);
      if (!result.is_tainted)
        note_noise(node, std::max(seen, rounding_of(*pair_.leaf(port).tensor)));
      return result;
    }
    if (is_exact && !result.is_tainted && result.suspect == kNone &&
        tolerance_.explains_flip(port)) {
      result.is_flipped = true;
      // Outside the model, in training, it is a metric such as accuracy, which steers nothing.
      if (!history_.is_training() || !node.is_outside_modules())
        history_.note_flip(node.record->name);
    }
    if (is_excused(port, result) || (result.is_garbage && only_moves)) return result;
    result.is_garbage = false;
    blame(port, result, true, [&] { return explain_result(pair_, port); });
    return result;
  }

  Lineage judge_update(Port port, Lineage inputs) {
    Cell& cell = pair_.cell(port);
    inputs.noise = std::min(cell.measurement.error(), 1.0);
    const auto check =
        pair_.golden_node(port.node) ? check_update(pair_, port.node, history_) : std::nullopt;
    if (!check) return inputs;
    cell.allowed = check->allowed;
    history_.note_update(std::string(pair_.target[port.node].subject), check->gradient_error);
    const bool is_broken = cell.measurement.mismatch != Mismatch::kNo;
    if (!is_broken && check->error <= check->allowed) {
      cell.outcome = is_blind(check->error, check->allowed) ? Outcome::kUnchecked : Outcome::kPass;
    } else if (inputs.is_tainted || has_cause_) {
      cell.outcome = Outcome::kConsequence;
    } else if (!inputs.is_flipped) {
      blame(port, inputs, true, [&] {
        return is_broken ? explain_result(pair_, port) : explain_update(pair_, port.node, *check);
      });
    }
    return inputs;
  }

  // Sets the cell's outcome if it passes. A tensor that agrees again clears the doubts about it.
  bool passes(Port port, const Expectation& expected, Lineage& lineage) {
    Cell& cell = pair_.cell(port);
    const Measurement& measured = cell.measurement;
    cell.allowed = kTolerance * expected.error();
    const bool is_exact = expected.noise == 0;
    if (measured.mismatch != Mismatch::kNo ||
        (is_exact ? measured.differs : !(measured.error() <= cell.allowed))) {
      return false;
    }
    const bool is_unchecked = is_blind(measured.error(), cell.allowed);
    cell.outcome = is_unchecked ? Outcome::kUnchecked : Outcome::kPass;
    if (lineage.is_tainted && measured.differs) cell.outcome = Outcome::kConsequence;
    if (is_unchecked) return true;
    if (lineage.suspect != kNone) suspects_[lineage.suspect].state = State::kCleared;
    lineage.suspect = kNone;
    lineage.is_flipped = lineage.is_garbage = false;
    return true;
  }

  // Whether a difference follows from a finding or from a flip.
  bool is_excused(Port port, Lineage& lineage) {
    Cell& cell = pair_.cell(port);
    if (lineage.is_tainted) cell.outcome = Outcome::kConsequence;
    if (lineage.is_tainted) return true;
    // No choice between finite values makes a NaN or an Inf.
    if (!lineage.is_flipped || cell.measurement.mismatch == Mismatch::kNonFinite) return false;
    const bool is_exact = rounding_of(*pair_.leaf(port).tensor) == 0;
    if (!is_exact && cell.measurement.mismatch == Mismatch::kNo) {
      lineage.noise = cell.measurement.error();
      note_noise(pair_.target[port.node], lineage.noise);
    }
    return true;
  }

  template <typename Explain>
  void blame(Port port, Lineage& lineage, bool is_result, Explain explain) {
    if (lineage.suspect == kNone) {
      lineage.suspect = suspects_.size();
      suspects_.push_back({explain(), port, is_result});
    }
    if (!pair_.alignment.is_certain[port.node]) return;
    pair_.cell(port).outcome = Outcome::kConsequence;
    confirm(lineage.suspect);
    lineage = current(lineage);
  }

  void confirm(size_t suspect) {
    suspects_[suspect].state = State::kConfirmed;
    pair_.cell(suspects_[suspect].port).outcome = Outcome::kCause;
    has_cause_ = true;
  }

  // The lineage, given what has become of its suspect since.
  Lineage current(Lineage lineage) const {
    if (lineage.suspect != kNone && suspects_[lineage.suspect].state == State::kConfirmed) {
      lineage.suspect = kNone;
      lineage.is_tainted = true;
    }
    return lineage;
  }

  // Whether the call computes with this input, and does not just overwrite it or pass it on.
  bool reads_values(Port port) const {
    const Node& node = pair_.target[port.node];
    // A custom kernel is often handed an empty tensor to fill.
    const std::string& op = node.record->op;
    if (!op.starts_with("torch.") || op.starts_with("torch.ops.")) return false;
    return node.record->kind == RecordKind::kCall && node.record->written == 0 &&
           node.family != Family::kMove && node.family != Family::kUninitialized &&
           node.family != Family::kCollective && !node.subject.ends_with("_like") &&
           !(node.subject.ends_with('_') && !node.subject.ends_with("__")) &&
           node.subject.find(".new_") == std::string::npos &&
           !pair_.leaf(port).slot.starts_with("kwargs.out");
  }

  void note_gradient(Port port) {
    const Node& node = pair_.target[port.node];
    const double distance = pair_.cell(port).measurement.distance;
    if (node.record->kind == RecordKind::kParameterGradients) {
      history_.note_gradient(parameter_name(node, pair_.leaf(port)), distance);
    } else if (const Port input = differentiated(pair_.target, port)) {
      const std::string& parameter = pair_.target[input].tensor->parameter;
      if (!parameter.empty()) history_.note_gradient(parameter, distance);
    }
  }

  Lineage& lineage(Port port) { return lineages_[port.node][port.leaf]; }

  StepPair& pair_;
  History& history_;
  bool have_parted_;
  bool has_cause_ = false;
  bool is_past_gradients_ = false;
  std::vector<bool> destinations_ = find_destinations(pair_.target);
  Lineages lineages_;
  Tolerance tolerance_;
  std::vector<Suspect> suspects_;
  std::set<std::string> wrong_weights_;
};

}  // namespace

std::vector<Finding> judge_step(StepPair& pair, History& history, bool have_parted) {
  history.begin_step(pair);
  std::vector<Finding> findings = Judge(pair, history, have_parted).run();
  history.end_step(pair);
  if (have_parted) findings.clear();
  return findings;
}

}  // namespace tensorprobe
