// The Judge on a native program's scopes. How its tensors lead to each other is not on record, so
// they are taken in the order of their making: the first that fails is the cause of the rest.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/compare/explain.h"
#include "tensorprobe/compare/judge.h"
#include "tensorprobe/compare/merge/culprit.h"
#include "tensorprobe/compare/scope_matching.h"
#include "tensorprobe/compare/scope_noise.h"

namespace tensorprobe {
namespace {

// A pair of tensors.
struct Waypoint {
  Port cell;  // The target's.
  Port own;   // The native program's.
  Port other;
  size_t calls;  // How many the one run makes for one of the other's.
};

// A scope's record follows its contents, but its inputs precede them.
std::vector<Waypoint> waypoints_of(const StepPair& pair) {
  const size_t side = engine_side(pair.target);
  const Graph& engine = graph_at(pair, side);
  std::vector<Waypoint> found;
  for (const ScopeMatch& match : match_scopes(pair.target, pair.golden, pair.alignment)) {
    const size_t node = match[0].back();
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      if (pair.leaf(port).tensor == nullptr || pair.is_target_only(port) ||
          !pair.cell(port).measurement.is_known()) {
        continue;
      }
      const std::array both{port, pair.golden_port(port)};
      found.push_back(
          {port, both[side], both[1 - side], std::max(match[0].size(), match[1].size())});
    }
  }
  std::vector<size_t> begins(engine.size(), kNone);
  for (size_t index = 0; index < engine.size(); ++index) {
    begins[index] = std::min(begins[index], index);
    if (const size_t parent = engine.trace().links[index].parent; parent < engine.size())
      begins[parent] = std::min(begins[parent], begins[index]);
  }
  std::ranges::sort(found, {}, [&](const Waypoint& point) {
    const bool is_output = engine[point.own].is_output;
    return std::tuple(is_output ? point.own.node : begins[point.own.node], is_output,
                      kNone - point.own.node, point.own.leaf);
  });
  return found;
}

// Whether noise of this level in the scores could have changed so many choices.
bool may_be_flips(const Measurement& measured, const TensorInfo& choices, double level) {
  constexpr double kRivals = 20;
  constexpr double kLeastChance = 2e-3;
  constexpr double kFewFlips = 4;
  const double expected = count_of(choices) * std::min(1.0, kRivals * level);
  auto changed = static_cast<double>(measured.changed);
  if (measured.method != Method::kTensors && (changed == 0 || changed > kFewFlips)) {
    const double each = std::max(1.0, 2 * std::pow(deviation_of(choices), 2));
    changed = std::max(changed, std::min(count_of(choices), std::pow(measured.distance, 2) / each));
  }
  return measured.mismatch == Mismatch::kNo && expected > kLeastChance &&
         changed <= kFewFlips + expected;
}

// "the output of fc1 (mlp.cpp:31)".
std::string place_text(const Graph& engine, Port port) {
  const Node& node = engine[port.node];
  const std::string source = short_location(*node.source);
  const std::string& path = node.record->module;
  return (node.record->kind == RecordKind::kCall
              ? "the saved value " + node.record->op
              : fmt::format("the {} of {}", engine[port].is_output ? "output" : "input",
                            path.empty() ? "the model" : path)) +
         (source.empty() ? "" : " (" + source + ")");
}

struct Trail {
  Port last;         // The native program's latest activation to have passed.
  double error = 0;  // That one's.
  bool knows_inputs = false;
};

// The kind and the words for a tensor that is no weight.
void describe(const StepPair& pair, const Waypoint& point, const Trail& trail, Finding& finding) {
  const Graph& engine = graph_at(pair, engine_side(pair.target));
  const Node& node = engine[point.own.node];
  const Leaf& leaf = engine[point.own];
  const Mismatch mismatch = pair.cell(point.cell).measurement.mismatch;
  std::string how = difference_text(pair, point.cell);
  if (point.calls > 1) {
    if (mismatch == Mismatch::kNonFinite) how = "has NaN or Inf in other places";
    how += fmt::format(", over the {} calls that make it up", point.calls);
  }
  const bool is_saved = node.record->kind == RecordKind::kCall;
  const bool has_own_input = trail.last && trail.last.node == point.own.node;
  const bool is_first = !trail.last;
  finding.kind = FindingKind::kUnrecorded;
  if (leaf.is_output) finding.error_in = trail.error;
  if (is_first && !leaf.is_output) {
    finding.kind = FindingKind::kInput;
    finding.phase = Phase::kInput;
    finding.message = fmt::format("The runs are given different data: {} {}.", leaf.slot, how);
  } else if (leaf.is_output && has_own_input && !engine[trail.last].is_output) {
    finding.kind = FindingKind::kOperator;
    finding.message = fmt::format("Its inputs agree, but its result {}.", how);
  } else {
    if (leaf.is_output && trail.knows_inputs) finding.kind = FindingKind::kOperator;
    finding.message = fmt::format(
        "{} {}. {}", is_saved ? "The saved value " + node.record->op : "Its " + leaf.slot, how,
        is_first ? "Nothing before it could be compared, so the data or the weights may differ too."
                 : fmt::format("The last tensor that agrees is {}, so look at the code from there.",
                               place_text(engine, trail.last)));
  }
  if (mismatch == Mismatch::kShape) finding.kind = FindingKind::kShape;
  if (mismatch == Mismatch::kNonFinite) finding.kind = FindingKind::kNanOrInf;
}

// It names the native program's record and line, whichever run that is.
Finding explain_waypoint(const StepPair& pair, const Precision& precision, const Waypoint& point,
                         const Trail& trail) {
  const size_t side = engine_side(pair.target);
  const Graph& engine = graph_at(pair, side);
  const Node& own = engine[point.own.node];
  const Node& other = graph_at(pair, 1 - side)[point.other.node];
  Finding finding = explain_arrival(pair, precision, point.cell, {});
  if (finding.kind != FindingKind::kWeights) {
    describe(pair, point, trail, finding);
    if (pair.merged) merge::name_culprit(pair, point.cell, finding);
    finding.module =
        (own.record->kind == RecordKind::kCall && other.record->kind == RecordKind::kModule ? other
                                                                                            : own)
            .record->module;
    if (const std::string dtype = precision.stray_dtype(own); !dtype.empty()) {
      finding.kind = FindingKind::kDtype;
      finding.message += fmt::format(" It has {}, which is coarser than the rest.", dtype);
    }
  }
  finding.name = own.record->name;
  finding.golden_name = other.record->name;
  finding.op = other.record->op;
  finding.source = *own.source;
  finding.position = static_cast<double>(point.own.node) / static_cast<double>(engine.size());
  if (point.calls > 1) finding.exhibits.clear();
  return finding;
}

}  // namespace

struct Judge::ScopeWalk {
  ScopeNoise noise;
  Waypoint point;
  Trail trail;
};

void Judge::judge_scopes() {
  for (size_t node = 0; node < lineages_.size(); ++node)
    lineages_[node].resize(pair_.cells[node].size());
  ScopeWalk walk{{graph_at(pair_, 1 - engine_side(pair_.target)), tolerance_.precision()}};
  size_t last_consequence = kNone;
  for (const Waypoint& point : waypoints_of(pair_)) {
    walk.point = point;
    judge_waypoint(walk);
    const size_t node = point.cell.node;
    if (pair_.cell(point.cell).outcome == Outcome::kConsequence &&
        pair_.leaf(point.cell).is_output && std::exchange(last_consequence, node) != node) {
      court_.claims.note_consequence(history_.cause, pair_, node);
    }
  }
}

void Judge::judge_waypoint(ScopeWalk& walk) {
  const Port port = walk.point.cell;
  const Node& node = pair_.target[port.node];
  const Precision& precision = tolerance_.precision();
  Cell& cell = pair_.cell(port);
  const bool is_weight = pair_.leaf(port).slot.starts_with("parameters.");
  const double level = history_.ambient(Phase::kForward);
  const double rounding = court_.criteria.tolerance(node) && !is_weight
                              ? 0
                              : std::hypot(precision.of_tensor(pair_.target, port),
                                           precision.of_tensor(pair_.golden, cell.golden));
  ScopeNoise::Forecast forecast;
  if (is_weight) {
    forecast.expected.add(std::max(rounding, precision.coarsest()) * cell.measurement.size);
  } else {
    forecast = walk.noise.of_activation(walk.point.other, cell.measurement.size, level, rounding);
  }
  walk.trail.knows_inputs = forecast.knows_inputs;

  Lineage lineage{.cause = is_weight ? kNone : history_.cause,
                  .is_flipped = !is_weight && history_.has_flipped()};
  if (passes(port, forecast.expected, lineage)) {
    walk.noise.note(walk.point.other, lineage.noise);
    if (is_weight || cell.outcome != Outcome::kPass) return;
    walk.trail.last = walk.point.own;
    walk.trail.error = cell.measurement.error();
    if (tolerance_.is_discrete(port)) return;
    // The error of a few elements, or of what has cancelled, says little about the rest.
    const double seen = std::min(lineage.noise.level, cell.measurement.error());
    const bool is_narrow = count_of(*pair_.leaf(port).tensor) < 8;
    history_.note_noise(Phase::kForward, is_narrow ? std::min(seen, cell.expected) : seen);
    return;
  }
  if (!lineage.is_tainted() && !is_strict(port) && tolerance_.is_discrete(port) &&
      may_be_flips(cell.measurement, *pair_.leaf(port).tensor, level)) {
    history_.note_flip(node.record->name);
    lineage.is_flipped = true;
  }
  if (is_excused(port, lineage)) return;

  Finding finding = explain_waypoint(pair_, precision, walk.point, walk.trail);
  if (court_.criteria.ignores({finding.name, finding.op, finding.module})) {
    cell.outcome = Outcome::kIgnored;
    history_.note_noise(Phase::kForward, std::min(cell.measurement.error(), 1.0));
    return;
  }
  // A later stage of a pipeline is given what an earlier one has made.
  const bool is_handed_on =
      finding.kind == FindingKind::kInput && pair_.rank > 0 && !tolerance_.is_discrete(port);
  const size_t cause =
      court_.claims.add(std::move(finding), is_handed_on ? Standing::kHearsay : Standing::kFirm);
  cell.outcome = Outcome::kCause;
  pair_.blamed.emplace_back(port.node, court_.claims.label(cause));
  history_.cause = std::min(history_.cause, cause);
}

}  // namespace tensorprobe
