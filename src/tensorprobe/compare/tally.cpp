#include "tensorprobe/compare/tally.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/compare/precision.h"
#include "tensorprobe/compare/scope_coverage.h"
#include "tensorprobe/compare/scope_matching.h"

namespace tensorprobe {
namespace {

// With a smaller share of the smaller recording matched, a pass would mean little.
constexpr double kLeastInCommon = 0.5;
constexpr double kNotableError = 0.1;

bool is_fed_apart(const StepPair& pair) {
  const auto is_excused = [](const Cell& cell) {
    return cell.is_flipped && cell.outcome == Outcome::kUnchecked;
  };
  for (size_t node = 0; node < pair.target.size(); ++node) {
    if (pair.target[node].record->kind == RecordKind::kInputs) {
      return std::ranges::any_of(pair.cells[node], is_excused);
    }
  }
  return false;
}

int64_t records_in(const Graph& graph, Phase phase) {
  return std::ranges::count(graph.trace().records, phase, &Record::phase);
}

// msprobe does not mark a step as finished. One that has only the start of the other run's layers
// has been cut short.
bool ends_early(const Graph& graph, const std::vector<size_t>& counterparts, const Graph& other) {
  if (graph.trace().is_ours || counterparts.front() == kNone || counterparts.back() == kNone ||
      records_in(graph, Phase::kBackward) > 0) {
    return false;
  }
  size_t last = 0;
  for (const size_t index : counterparts) last = index == kNone ? last : std::max(last, index);
  const auto layers = [&](size_t begin, size_t end) {
    return std::ranges::count_if(
        std::span(other.nodes()).subspan(begin, end - begin), [&](const Node& node) {
          return node.record->phase == Phase::kForward &&
                 (node.record->kind == RecordKind::kModule || multiplies_matrices(node.family));
        });
  };
  return layers(0, counterparts.front()) == 0 &&
         layers(last + 1, other.size()) > 1 + layers(0, last + 1);
}

// What one run has no record of at all, to follow "the target ". Else empty.
std::string missing_part(const StepPair& pair, bool target_lacks) {
  const Graph& lacks = target_lacks ? pair.target : pair.golden;
  const Graph& has = target_lacks ? pair.golden : pair.target;
  if (!lacks.trace().problems.empty()) return {};
  if (ends_early(lacks, target_lacks ? pair.alignment.golden_of : pair.alignment.target_of, has)) {
    return fmt::format("ends at {}, early in the other's forward pass",
                       lacks.nodes().back().record->name);
  }
  if (records_in(lacks, Phase::kBackward) == 0 && records_in(has, Phase::kBackward) > 0)
    return "has no backward pass on record, so the other's gradients could not be checked";
  return {};
}

}  // namespace

Tally::Tally(Comparison& comparison, const Criteria& criteria)
    : result_(comparison),
      criteria_(criteria),
      idle_patterns_(criteria.ignored.begin(), criteria.ignored.end()) {
  for (const Criteria::OwnError& tolerance : criteria.tolerances) {
    idle_patterns_.insert(tolerance.pattern);
  }
}

void Tally::add(const StepPair& pair) {
  const auto compared =
      std::ssize(pair.alignment.golden_of) - std::ranges::count(pair.alignment.golden_of, kNone);
  const auto targets = std::ssize(pair.target);
  const auto goldens = std::ssize(pair.golden);
  Coverage& coverage = result_.coverage;
  coverage.compared += compared;
  coverage.target_only += targets - compared;
  coverage.golden_only += std::ranges::count(pair.alignment.target_of, kNone);
  is_all_identical_ = is_all_identical_ && compared == targets && compared == goldens;

  std::erase_if(idle_patterns_, [&](const std::string& pattern) {
    const auto fits = [&](const Node& node) { return matches(pattern, Names::of(node)); };
    return std::ranges::any_of(pair.target.nodes(), fits) ||
           std::ranges::any_of(pair.golden.nodes(), fits);
  });

  if (!was_fed_apart_ && is_fed_apart(pair)) {
    was_fed_apart_ = true;
    result_.notes.push_back(fmt::format(
        "From step {} on the model is fed what it chose, and that differs. Feed both runs the same "
        "tokens to compare those steps.",
        pair.step));
  }

  const Results before = forward_results_;
  int64_t results = 0;
  for (size_t node = 0; node < pair.target.size(); ++node) {
    for (Port port{node, 0}; port.leaf < pair.cells[node].size(); ++port.leaf) {
      results += add_leaf(pair, port) ? 1 : 0;
    }
  }
  const Results own{forward_results_.all - before.all,
                    forward_results_.unchecked - before.unchecked};
  if (own.all > 0 && 2 * own.unchecked <= own.all) last_clear_step_ = pair.step;
  weigh_common_part(pair, compared, results);
}

void Tally::weigh_common_part(const StepPair& pair, int64_t compared, int64_t results) {
  if (has_native(pair)) return weigh_scopes(pair, result_);
  // We record an optimizer's updates, and msprobe its calls.
  const auto left_out = [&](const Graph& graph) {
    return pair.is_between_tools() ? records_in(graph, Phase::kOptimizer) : 0;
  };
  const int64_t targets = std::ssize(pair.target) - left_out(pair.target);
  const int64_t goldens = std::ssize(pair.golden) - left_out(pair.golden);
  if (left_out(pair.target) + left_out(pair.golden) > 0 &&
      !std::exchange(has_unmatched_optimizer_, true)) {
    result_.notes.emplace_back(
        "The two tools record an optimizer differently, so its work shows only in the weights of "
        "the next step.");
  }
  if (results == 0 || static_cast<double>(compared) <
                          kLeastInCommon * static_cast<double>(std::min(targets, goldens))) {
    result_.problems.push_back(
        fmt::format("Too little in common to judge step {}, rank {}: the target has {} records "
                    "and the golden run {}; {} match, with {} comparable results.",
                    pair.step, pair.rank, targets, goldens, compared, results));
    return;
  }
  for (const bool target_lacks : {true, false}) {
    const std::string lack = missing_part(pair, target_lacks);
    if (lack.empty() || !missing_parts_.insert(lack).second) continue;
    // Our own recordings say that they are whole, so this one was meant to be shorter.
    const bool is_whole = (target_lacks ? pair.target : pair.golden).trace().is_ours;
    (is_whole ? result_.notes : result_.problems)
        .push_back(fmt::format("In step {} on rank {}, the {} {}.", pair.step, pair.rank,
                               target_lacks ? "target" : "golden run", lack));
  }
}

// Returns whether the leaf is a result that was measured.
bool Tally::add_leaf(const StepPair& pair, Port port) {
  const Leaf& leaf = pair.leaf(port);
  const Cell& cell = pair.cell(port);
  is_all_identical_ = is_all_identical_ && (cell.measurement.is_identical || cell.is_garbage);
  if (leaf.tensor == nullptr || cell.outcome == Outcome::kUnmatched) return false;
  ++result_.coverage.by_method[static_cast<size_t>(cell.is_by_checksum ? Method::kChecksums
                                                                       : cell.measurement.method)];
  if (!cell.measurement.is_identical && !cell.measurement.differs && !cell.is_garbage) ++unproved_;
  if (leaf.is_output) {
    if (cell.outcome == Outcome::kIgnored) ++ignored_;
    const bool is_forward = pair.target[port.node].record->phase == Phase::kForward;
    Results& results = is_forward ? forward_results_ : backward_results_;
    ++results.all;
    if (cell.outcome == Outcome::kUnchecked && !cell.is_garbage) {
      ++results.unchecked;
      ++result_.coverage.unchecked;
    }
  }
  if (!has_underflow_ && leaf.is_output && cell.outcome <= Outcome::kPass &&
      cell.measurement.error() > kNotableError && pair.target[port.node].record->is_gradient &&
      underflows(pair, port)) {
    has_underflow_ = true;
    result_.notes.push_back(
        fmt::format("Some gradients are too small for float16, first in {} in step {}. A "
                    "GradScaler would keep them.",
                    pair.target[port.node].record->name, pair.step));
  }
  if (!has_nan_ && leaf.tensor->nan_count > 0 && cell.outcome == Outcome::kPass &&
      !cell.is_garbage) {
    has_nan_ = true;
    result_.notes.push_back(
        fmt::format("Both runs have NaN in the same places, first in {} in step {}.",
                    pair.target[port.node].record->name, pair.step));
  }
  return leaf.is_output && cell.measurement.is_known();
}

void Tally::conclude() {
  if (result_.coverage.compared == 0) return;
  if (result_.findings.empty()) weigh_unchecked();
  if (criteria_.is_exact && unproved_ > 0) {
    (result_.findings.empty() ? result_.problems : result_.notes)
        .push_back(fmt::format(
            "--exact needs checksums or whole tensors, and for {} the runs have neither, or differ "
            "in dtype. Record both with `tensorprobe run --summary_mode md5`, or with "
            "\"statistics\": {{\"summary_mode\": \"md5\"}} in config.json.",
            counted(unproved_, "tensor")));
  }
  if (ignored_ > 0) {
    result_.notes.push_back(
        fmt::format("--ignore passed over {}.", counted(ignored_, "differing result")));
  }
  for (const std::string& pattern : idle_patterns_) {
    result_.notes.push_back(fmt::format("No record, operator or module matches '{}'.", pattern));
  }
}

// The gradients of a deep network with kinks are mostly lost in the noise of bfloat16, in any two
// runs. That alone is a caveat. With the forward pass lost too, nothing is left to pass.
void Tally::weigh_unchecked() {
  const Results& basis = forward_results_.all > 0 ? forward_results_ : backward_results_;
  if (2 * basis.unchecked > basis.all && last_clear_step_) {
    // Sound runs drift apart. Their later steps are like those that only one run has.
    result_.notes.push_back(
        fmt::format("Most results are lost in noise, or have no values. The last step that could "
                    "be judged is {}.",
                    *last_clear_step_));
  } else if (2 * basis.unchecked > basis.all) {
    result_.problems.push_back(fmt::format(
        "Too little could be judged: {} of {} results have no values, or are lost in noise.",
        result_.coverage.unchecked, forward_results_.all + backward_results_.all));
  } else if (2 * backward_results_.unchecked > backward_results_.all) {
    result_.notes.push_back(
        fmt::format("A fault in the backward pass may have gone unseen: {} of {} gradients and "
                    "updates have no values, or are lost in noise.",
                    backward_results_.unchecked, backward_results_.all));
  }
}

}  // namespace tensorprobe
