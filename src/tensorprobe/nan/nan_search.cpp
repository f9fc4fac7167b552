#include "tensorprobe/nan/nan_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/nan/delivery_check.h"
#include "tensorprobe/nan/taint_links.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

// Ranks are read side by side, and each takes the memory of a whole step.
constexpr size_t kMostRanksAtOnce = 4;
// A GradScaler halves its scale at each overflow, and begins at 2^16.
constexpr int64_t kMostSkippedSteps = 32;

struct Loaded {
  std::unique_ptr<Graph> graph;
  std::string error;
};

std::vector<Loaded> load(std::span<const Location> locations) {
  std::vector<Loaded> loaded(locations.size());
  parallel_for(locations.size(), available_cores(), [&](size_t at) {
    try {
      loaded[at].graph = std::make_unique<Graph>(read_trace(locations[at]));
    } catch (const Error& error) {
      loaded[at].error = error.what();
    }
  });
  return loaded;
}

class Searcher {
 public:
  explicit Searcher(const NanHooks& hooks) : hooks_(hooks) {}

  NanSearch run(const Path& dump) {
    try {
      layout_ = find_layout(dump);
      hooks_.on_start(layout_);
      search_steps();
      weigh_coverage(dump);
    } catch (const Error& error) {
      add_unreadable(error.what());
    }
    const bool has_findings = !result_.births.empty() || !result_.wrong_deliveries.empty();
    result_.verdict = has_findings               ? NanVerdict::kFound
                      : result_.problems.empty() ? NanVerdict::kClean
                                                 : NanVerdict::kInconclusive;
    return std::move(result_);
  }

 private:
  void add_unreadable(std::string problem) {
    ++result_.coverage.unreadable;
    result_.problems.push_back(std::move(problem));
  }

  void search_steps() {
    result_.first_step = layout_.locations.front().step;
    for (const Location& location : layout_.locations) all_ranks_.insert(location.rank);
    bool has_waited = false;
    std::span<const Location> rest = layout_.locations;
    while (!rest.empty() && result_.births.empty()) {
      const auto count = static_cast<size_t>(
          std::ranges::upper_bound(rest, rest.front().step, {}, &Location::step) - rest.begin());
      read_step(rest.first(count));
      rest = rest.subspan(count);
      has_waited = links_.link(taints_) && !has_waited && !rest.empty();
      if (!has_waited) judge_symptoms();
    }
    if (hooks_.reads_all)
      read_each(rest, [](const Graph& /*graph*/, const Location& /*location*/) {});
    result_.coverage.ranks = std::ssize(tracers_);
    for (const Birth& birth : result_.births) {
      std::erase_if(result_.wrong_deliveries, [&](const Finding& delivery) {
        return delivery.name == birth.finding.name && delivery.step == birth.finding.step;
      });
    }
  }

  template <typename Visit>
  void read_each(std::span<const Location> locations, Visit visit) {
    for (size_t first = 0; first < locations.size(); first += kMostRanksAtOnce) {
      const auto batch =
          locations.subspan(first, std::min(kMostRanksAtOnce, locations.size() - first));
      std::vector<Loaded> loaded = load(batch);
      for (size_t at = 0; at < batch.size(); ++at) {
        if (const Graph* graph = loaded[at].graph.get()) {
          for (const std::string& problem : graph->trace().problems) add_unreadable(problem);
          visit(*graph, batch[at]);
          hooks_.on_graph(*graph, batch[at]);
        } else {
          add_unreadable(std::move(loaded[at].error));
        }
        hooks_.on_progress(static_cast<double>(++done_) /
                           static_cast<double>(layout_.locations.size()));
      }
    }
  }

  void read_step(std::span<const Location> locations) {
    ++result_.coverage.steps;
    DeliveryCheck deliveries;
    read_each(locations, [&](const Graph& graph, const Location& location) {
      read_rank(graph, location, deliveries);
    });
    note_missing_ranks(locations);
    Deliveries checked = deliveries.finish();
    result_.coverage.collectives += checked.checked;
    result_.coverage.unchecked_collectives += checked.unchecked;
    std::ranges::move(checked.problems, std::back_inserter(result_.problems));
    if (result_.wrong_deliveries.empty()) result_.wrong_deliveries = std::move(checked.findings);
  }

  void read_rank(const Graph& graph, const Location& location, DeliveryCheck& deliveries) {
    world_size_ = std::max(world_size_, graph.trace().world_size);
    tally(graph);
    // A process beside a rank's own only shares its number.
    const std::vector<Exchange> exchanges = location.extra_process == 0
                                                ? find_exchanges(graph, location.rank)
                                                : std::vector<Exchange>();
    const TracedStep traced = tracers_[{location.rank, location.extra_process}].trace(
        graph, location, exchanges, taints_);
    symptoms_.insert(symptoms_.end(), traced.symptoms.begin(), traced.symptoms.end());
    links_.add(location, exchanges, traced);
    deliveries.add(graph, location, exchanges);
    has_keyed_exchanges_ = has_keyed_exchanges_ || !exchanges.empty();
  }

  void tally(const Graph& graph) {
    NanCoverage& coverage = result_.coverage;
    coverage.records += std::ssize(graph);
    int64_t all = 0;
    int64_t unread = 0;
    for (const Node& node : graph.nodes()) {
      has_gradients_ = has_gradients_ || node.record->phase == Phase::kBackward;
      result_.shows_calls = result_.shows_calls || node.record->kind == RecordKind::kCall;
      for (const Leaf& leaf : node.leaves) {
        const TensorInfo* tensor = leaf.tensor;
        if (tensor == nullptr || rounding_of(*tensor) == 0 || count_of(*tensor) == 0) continue;
        ++all;
        unread += has_values(*tensor) ? 0 : 1;
      }
    }
    coverage.tensors += all - unread;
    coverage.unread_tensors += unread;
    if (2 * unread >= all) {
      result_.problems.push_back(fmt::format(
          "{}: too little to check: {} of {} floating-point tensors have values (task \"{}\")",
          graph.trace().folder.string(), all - unread, all, graph.trace().task));
    }
  }

  void note_missing_ranks(std::span<const Location> locations) {
    if (layout_.extent == Extent::kRank) return;
    std::set<int64_t> present;
    for (const Location& location : locations) present.insert(location.rank);
    std::set<int64_t> expected = all_ranks_;
    // Only the first few are named, however large the job is.
    for (int64_t rank = 0; rank < std::min(world_size_, std::ssize(present) + 8); ++rank) {
      expected.insert(rank);
    }
    std::vector<int64_t> missing;
    std::ranges::set_difference(expected, present, std::back_inserter(missing));
    if (missing.empty()) return;
    add_unreadable(
        fmt::format("{}: rank {}{} is not recorded; name a rank's folder to check that rank alone",
                    locations.front().dump_file.parent_path().parent_path().string(),
                    fmt::join(missing, ", "), world_size_ > std::ssize(expected) ? ", ..." : ""));
  }

  void judge_symptoms() {
    Blame found = blame(taints_, std::exchange(symptoms_, {}), result_.shows_calls);
    result_.births = std::move(found.births);
    const size_t first = std::exchange(judged_, taints_.size());
    if (found.scaled == kNone) {
      skipped_in_a_row_ = 0;
      if (result_.births.empty()) find_harmless(first);
      return;
    }
    const Site& site = taints_[found.scaled].site;
    scaled_steps_.push_back(site.step);
    if (scaled_steps_.size() == 1) first_scaled_ = site.name;
    if (++skipped_in_a_row_ == kMostSkippedSteps) {
      result_.problems.push_back(fmt::format(
          "The gradients overflow in {} steps in a row, last at {}: no loss scale seems to help.",
          kMostSkippedSteps, site.name));
    }
  }

  void find_harmless(size_t first) {
    for (size_t at = first; at < taints_.size() && harmless_ == kNone; ++at) {
      const Taint& taint = taints_[at];
      const bool is_meant = taint.masking == Masking::kYes || taint.handling != Handling::kComputed;
      if (taint.sources.empty() && !is_meant) harmless_ = at;
    }
  }

  void weigh_coverage(const Path& dump) {
    std::vector<std::string>& notes = result_.notes;
    const NanCoverage& coverage = result_.coverage;
    if (!scaled_steps_.empty()) {
      notes.push_back(fmt::format(
          "Scaled gradients overflowed in {}, first in step {} at {}. No update used them, which "
          "is how a GradScaler finds its scale.",
          counted(scaled_steps_.size(), "step"), scaled_steps_.front(), first_scaled_));
    }
    if (harmless_ != kNone) {
      const Taint& taint = taints_[harmless_];
      notes.push_back(fmt::format(
          "Some values are not finite and do no harm that the recording shows. The first is {} at "
          "{} in step {} on rank {}.",
          taint.values.word(), taint.site.name, taint.site.step, taint.site.rank));
    }
    if (!has_gradients_ && coverage.tensors > 0 && result_.findings().empty())
      notes.emplace_back("No backward pass is recorded.");
    if (has_gradients_ && !result_.shows_calls && result_.births.empty()) {
      notes.emplace_back(
          "No calls are recorded, so a loss outside the model shows only in its gradients.");
    }
    if (coverage.unread_tensors > 0) {
      notes.push_back(
          fmt::format("Recorded without values: {}.", counted(coverage.unread_tensors, "tensor")));
    }
    if (layout_.extent == Extent::kRank && world_size_ > 1) {
      notes.push_back(
          fmt::format("{} is one rank of {}. The others, and the collectives, were not "
                      "checked.",
                      dump.string(), world_size_));
    } else if (coverage.ranks > 1 && !has_keyed_exchanges_) {
      notes.emplace_back(
          "No collective is recorded with its group, so none was checked. Levels L1 and mix have "
          "them.");
    }
  }

  const NanHooks& hooks_;
  Layout layout_;
  NanSearch result_;
  size_t done_ = 0;
  int64_t world_size_ = 0;
  std::set<int64_t> all_ranks_;
  bool has_keyed_exchanges_ = false;
  bool has_gradients_ = false;

  Taints taints_;
  std::map<std::pair<int64_t, int>, TaintTracer> tracers_;
  TaintLinks links_;
  std::vector<Symptom> symptoms_;
  size_t judged_ = 0;  // The taints before this one are of steps that have been judged.
  size_t harmless_ = kNone;
  std::vector<int64_t> scaled_steps_;
  std::string first_scaled_;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace

std::string_view verdict_name(NanVerdict verdict) {
  constexpr std::array<std::string_view, 3> kNames{"clean", "found", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

std::vector<Finding> NanSearch::findings() const {
  std::vector<Finding> all;
  all.reserve(births.size() + wrong_deliveries.size());
  for (const Birth& birth : births) all.push_back(birth.finding);
  all.insert(all.end(), wrong_deliveries.begin(), wrong_deliveries.end());
  return all;
}

NanSearch search_for_nan(const Path& dump, const NanHooks& hooks) {
  return Searcher(hooks).run(dump);
}

}  // namespace tensorprobe
