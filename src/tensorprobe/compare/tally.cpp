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

class Counter {
 public:
  Counter(const StepPair& pair, Count& count) : pair_(pair), count_(count) {}

  void run() {
    const Alignment& alignment = pair_.alignment;
    const auto compared =
        std::ssize(alignment.golden_of) - std::ranges::count(alignment.golden_of, kNone);
    Coverage& coverage = count_.coverage;
    coverage.compared = compared;
    coverage.target_only = std::ssize(pair_.target) - compared;
    coverage.golden_only = std::ranges::count(alignment.target_of, kNone);
    count_.is_identical = coverage.target_only == 0 && compared == std::ssize(pair_.golden);
    if (is_fed_apart(pair_)) {
      note("fed apart",
           fmt::format("From step {} on the model is fed what it chose, and that differs. Feed "
                       "both runs the same tokens to compare those steps.",
                       pair_.step));
    }
    int64_t results = 0;
    for (size_t node = 0; node < pair_.target.size(); ++node) {
      for (Port port{node, 0}; port.leaf < pair_.cells[node].size(); ++port.leaf) {
        results += add_leaf(port) ? 1 : 0;
      }
    }
    weigh_common_part(compared, results);
  }

 private:
  void note(std::string topic, std::string text, bool is_problem = false) {
    count_.remarks.push_back({std::move(topic), std::move(text), is_problem});
  }

  void weigh_common_part(int64_t compared, int64_t results) {
    if (has_native(pair_)) return weigh_scopes(pair_, count_.remarks);
    // We record an optimizer's updates, and msprobe its calls.
    const auto left_out = [&](const Graph& graph) {
      return pair_.is_between_tools() ? records_in(graph, Phase::kOptimizer) : 0;
    };
    const int64_t targets = std::ssize(pair_.target) - left_out(pair_.target);
    const int64_t goldens = std::ssize(pair_.golden) - left_out(pair_.golden);
    if (left_out(pair_.target) + left_out(pair_.golden) > 0) {
      note("optimizer",
           "The two tools record an optimizer differently, so its work shows only in the weights "
           "of the next step.");
    }
    if (results == 0 || static_cast<double>(compared) <
                            kLeastInCommon * static_cast<double>(std::min(targets, goldens))) {
      note({},
           fmt::format("Too little in common to judge step {}, rank {}: the target has {} records "
                       "and the golden run {}; {} match, with {} comparable results.",
                       pair_.step, pair_.rank, targets, goldens, compared, results),
           true);
      return;
    }
    for (const bool target_lacks : {true, false}) {
      const std::string lack = missing_part(pair_, target_lacks);
      if (lack.empty()) continue;
      // Our own recordings say that they are whole, so this one was meant to be shorter.
      const bool is_whole = (target_lacks ? pair_.target : pair_.golden).trace().is_ours;
      note(lack,
           fmt::format("In step {} on rank {}, the {} {}.", pair_.step, pair_.rank,
                       target_lacks ? "target" : "golden run", lack),
           !is_whole);
    }
  }

  // Returns whether the leaf is a result that was measured.
  bool add_leaf(Port port) {
    const Leaf& leaf = pair_.leaf(port);
    const Cell& cell = pair_.cell(port);
    const Measurement& measured = cell.measurement;
    count_.is_identical = count_.is_identical && (measured.is_identical || cell.is_garbage);
    if (leaf.tensor == nullptr || cell.outcome == Outcome::kUnmatched) return false;
    const Method method = cell.is_by_checksum ? Method::kChecksums : measured.method;
    ++count_.coverage.by_method[static_cast<size_t>(method)];
    if (!measured.is_identical && !measured.differs && !cell.is_garbage) ++count_.unproved;
    const Record& record = *pair_.target[port.node].record;
    if (leaf.is_output) {
      if (cell.outcome == Outcome::kIgnored) ++count_.ignored;
      Count::Results& results = record.phase == Phase::kForward ? count_.forward : count_.backward;
      ++results.all;
      if (cell.outcome == Outcome::kUnchecked && !cell.is_garbage) {
        ++results.unchecked;
        ++count_.coverage.unchecked;
      }
    }
    if (!has_underflow_ && leaf.is_output && cell.outcome <= Outcome::kPass &&
        measured.error() > kNotableError && record.is_gradient && underflows(pair_, port)) {
      has_underflow_ = true;
      note("underflow", fmt::format("Some gradients are too small for float16, first in {} in step "
                                    "{}. A GradScaler would keep them.",
                                    record.name, pair_.step));
    }
    if (!has_nan_ && leaf.tensor->nan_count > 0 && cell.outcome == Outcome::kPass &&
        !cell.is_garbage) {
      has_nan_ = true;
      note("NaN", fmt::format("Both runs have NaN in the same places, first in {} in step {}.",
                              record.name, pair_.step));
    }
    return leaf.is_output && measured.is_known();
  }

  const StepPair& pair_;
  Count& count_;
  bool has_nan_ = false;
  bool has_underflow_ = false;
};

std::set<std::string> patterns_of(const Criteria& criteria) {
  std::set<std::string> patterns(criteria.ignored.begin(), criteria.ignored.end());
  for (const Criteria::OwnError& tolerance : criteria.tolerances)
    patterns.insert(tolerance.pattern);
  return patterns;
}

void add_up(Count::Results& all, const Count::Results& more) {
  all.all += more.all;
  all.unchecked += more.unchecked;
}

}  // namespace

void count_pair(const StepPair& pair, const Criteria& criteria, Count& count) {
  Counter(pair, count).run();
  for (const std::string& pattern : patterns_of(criteria)) {
    const auto fits = [&](const Node& node) { return matches(pattern, Names::of(node)); };
    if (std::ranges::any_of(pair.target.nodes(), fits) ||
        std::ranges::any_of(pair.golden.nodes(), fits)) {
      count.patterns.push_back(pattern);
    }
  }
}

Tally::Tally(Comparison& comparison, const Criteria& criteria)
    : result_(comparison), criteria_(criteria), idle_patterns_(patterns_of(criteria)) {}

void Tally::add(const Count& count, int64_t step) {
  Coverage& coverage = result_.coverage;
  coverage.compared += count.coverage.compared;
  coverage.target_only += count.coverage.target_only;
  coverage.golden_only += count.coverage.golden_only;
  coverage.unreadable += count.coverage.unreadable;
  coverage.unchecked += count.coverage.unchecked;
  for (size_t method = 0; method < coverage.by_method.size(); ++method)
    coverage.by_method[method] += count.coverage.by_method[method];
  add_up(forward_results_, count.forward);
  add_up(backward_results_, count.backward);
  unproved_ += count.unproved;
  ignored_ += count.ignored;
  is_all_identical_ = is_all_identical_ && count.is_identical;
  if (count.forward.all > 0 && 2 * count.forward.unchecked <= count.forward.all)
    last_clear_step_ = step;
  for (const std::string& pattern : count.patterns) idle_patterns_.erase(pattern);
  add(count.remarks);
}

void Tally::add(const std::vector<Remark>& remarks) {
  for (const Remark& remark : remarks) {
    if (remark.topic.empty() || topics_.insert(remark.topic).second)
      (remark.is_problem ? result_.problems : result_.notes).push_back(remark.text);
  }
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
  const Count::Results& basis = forward_results_.all > 0 ? forward_results_ : backward_results_;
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
