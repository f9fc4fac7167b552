#include "tensorprobe/compare/merge/merging.h"

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/merge/merged_trace.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

// What a rank's records show of its place in the job.
struct Outline {
  int64_t world_size;  // 0 where unknown.
  bool is_stage;
  std::array<size_t, 2> schedule;  // Its passes, and the calls of its models.
  size_t modules = 0;              // With weights.
  bool communicates = false;
  bool has_shards = false;
  std::map<std::string, double> weights;  // The size of its part of each that it updates.
};

Outline outline_of(const std::vector<Location>& ranks) {
  const RankStep step(ranks[0].rank, read_trace(ranks[0]));
  Outline outline{step.graph().trace().world_size,
                  !step.neighbours().empty(),
                  {step.passes(), static_cast<size_t>(std::ranges::count(step.visits(), false,
                                                                         &Visit::is_rehearsal))}};
  for (const Node& node : step.graph().nodes()) {
    outline.communicates = outline.communicates || node.family == Family::kCollective;
    const TensorInfo* weight = node.leaves.empty() ? nullptr : node.leaves[0].tensor;
    if (node.record->kind != RecordKind::kUpdate || weight == nullptr) continue;
    outline.has_shards = outline.has_shards || weight->placement.has_value();
    outline.weights[Renaming{}(node.subject)] = count_of(*weight);
  }
  outline.modules = find_segments({.ranks = {&step}}, {})[0].weighted.size();
  if (outline.world_size == 0 && ranks.size() == 1 && ranks[0].rank == 0 && !outline.communicates)
    outline.world_size = 1;
  return outline;
}

bool differ(const Outline& target, const Outline& golden) {
  // msprobe does not record the size of a job.
  if (target.world_size == 0 || golden.world_size == 0) {
    return (target.world_size == 1 && golden.communicates) ||
           (golden.world_size == 1 && target.communicates);
  }
  if (target.world_size != golden.world_size || target.is_stage != golden.is_stage) return true;
  if (target.is_stage && (target.schedule != golden.schedule || target.modules != golden.modules))
    return true;
  const auto is_cut_otherwise = [&](const auto& weight) {
    const auto other = golden.weights.find(weight.first);
    return other != golden.weights.end() && other->second != weight.second;
  };
  return (target.has_shards || golden.has_shards) &&
         std::ranges::any_of(target.weights, is_cut_otherwise);
}

// With no calls of modules to go by, only a single pass can be told: it uses each weight once.
bool has_unknown_passes(const RankStep& step) {
  if (!step.visits().empty()) return false;
  std::set<std::string> used;
  for (size_t index = 0; index < step.graph().size(); ++index) {
    const Node& node = step.graph()[index];
    if (step.role(index).stream != Stream::kForward) continue;
    for (const Leaf& leaf : node.leaves) {
      const std::string name = parameter_name(node, leaf);
      if (!name.empty() && !used.insert(name).second) return true;
    }
  }
  return used.empty();
}

// The updates that have a sketch of their change, which is what they are judged by.
int64_t known_updates(const MergedStep& step) {
  return std::ranges::count_if(step.sources,
                               [](const Source& source) { return !source.merged->update.empty(); });
}

std::string updates_note(const MergedPair& merged) {
  const int64_t target = known_updates(merged.sides[0]);
  const int64_t golden = known_updates(merged.sides[1]);
  const bool both_update = std::ranges::all_of(merged.sides, [](const MergedStep& step) {
    return std::ranges::any_of(step.sources, [](const Source& source) {
      return source.merged->kind == RecordKind::kUpdate;
    });
  });
  if (target == golden || !both_update) return {};
  return fmt::format(
      " The updates of {} could not be judged, so a wrong one shows only in the next step's "
      "weights. For layers that are split by hand, record with the setting \"parallel\".",
      counted(std::abs(target - golden), "parameter"));
}

// One run's step.
struct Job {
  std::vector<RankStep> steps;
  Grid grid;
  std::vector<Segment> segments;

  Job(const std::vector<Location>& ranks, const ParallelSizes& sizes) {
    std::vector<std::optional<RankStep>> read(ranks.size());
    parallel_for(ranks.size(), available_cores(),
                 [&](size_t at) { read[at].emplace(ranks[at].rank, read_trace(ranks[at])); });
    for (std::optional<RankStep>& step : read) steps.push_back(std::move(*step));
    const Trace& first = steps[0].graph().trace();
    const Path folder = first.folder.parent_path();
    const int64_t count = sizes.ranks > 0        ? sizes.ranks
                          : first.world_size > 0 ? first.world_size
                                                 : ranks.back().rank + 1;
    for (int64_t rank = 0; rank < count && count > 1; ++rank) {
      if (rank < std::ssize(ranks) && ranks[static_cast<size_t>(rank)].rank == rank) continue;
      fail("{}: rank{} is missing, and all {} are needed to merge them", folder.string(), rank,
           counted(count, "rank"));
    }
    if (std::ssize(ranks) > count)
      fail("{}: it has {}, and not {}", folder.string(), counted(ranks.size(), "rank"), count);
    grid = find_grid(steps, sizes, folder);
    if (grid.stages > 1 && std::ranges::any_of(steps, has_unknown_passes)) {
      fail("{}: a pipeline's stages are merged by their modules; record at level L0 or mix",
           folder.string());
    }
    segments = find_segments(grid, sizes);
  }
};

}  // namespace

std::map<int64_t, std::vector<Location>> ranks_by_step(const Layout& layout, bool has_steps) {
  std::map<int64_t, std::vector<Location>> steps;
  for (const Location& location : layout.locations) {
    if (location.extra_process == 0) steps[has_steps ? location.step : 0].push_back(location);
  }
  return steps;
}

bool have_other_layouts(const Layout& target, const Layout& golden, const Criteria& criteria) {
  for (const ParallelSizes& sizes : criteria.layouts) sizes.check();
  if (criteria.layouts[0].is_given() || criteria.layouts[1].is_given()) {
    if (!criteria.ranks.empty()) fail("--rank leaves out ranks that the parallel sizes need");
    return true;
  }
  const auto targets = ranks_by_step(target);
  const auto goldens = ranks_by_step(golden);
  if (targets.empty() || goldens.empty() || !criteria.ranks.empty()) return false;
  const std::array ranks{&targets.begin()->second, &goldens.begin()->second};
  if (ranks[0]->size() + ranks[1]->size() == 2) return false;
  try {
    const std::array outlines{outline_of(*ranks[0]), outline_of(*ranks[1])};
    // The user has picked one rank of a job.
    if ((target.extent == Extent::kRank && outlines[0].world_size != 1) ||
        (golden.extent == Extent::kRank && outlines[1].world_size != 1)) {
      return false;
    }
    return differ(outlines[0], outlines[1]);
  } catch (const Error&) {
    return false;  // Comparing that rank reports it.
  }
}

Pairing pair_steps(const Layout& target, const Layout& golden) {
  const bool has_steps = std::min(target.extent, golden.extent) == Extent::kRun;
  const bool are_runs = std::max(target.extent, golden.extent) == Extent::kRun;
  const auto targets = ranks_by_step(target, has_steps);
  const auto goldens = ranks_by_step(golden, has_steps);
  Pairing pairing;
  pairing.extent = has_steps ? Extent::kRun : Extent::kRank;
  for (const auto& [step, ranks] : targets) {
    if (const auto other = goldens.find(step); other != goldens.end()) {
      pairing.pairs.push_back({ranks[0], other->second[0], {ranks, other->second}});
    } else if (are_runs) {
      pairing.target_only_steps.push_back(step);
    }
  }
  for (const auto& [step, ranks] : goldens) {
    if (are_runs && !targets.contains(step)) pairing.golden_only_steps.push_back(step);
  }
  return pairing;
}

std::unique_ptr<StepPair> load_merged(const LocationPair& places, const Criteria& criteria,
                                      const StepPair::Progress& progress) {
  auto merged = std::make_shared<MergedPair>();
  std::array<Trace, 2> traces;
  {
    std::array jobs{Job(places.merged[0], criteria.layouts[0]),
                    Job(places.merged[1], criteria.layouts[1])};
    const size_t finer = jobs[0].segments.size() >= jobs[1].segments.size() ? 0 : 1;
    const bool is_mapped = !criteria.mappings.cells.empty() || !criteria.mappings.layers.empty();
    if (jobs[finer].segments.size() > 1 && !is_mapped)
      adopt_paths(jobs[finer].segments, jobs[1 - finer].segments);
    const std::array<Folding, 2> foldings = fold(jobs[0].grid, jobs[1].grid);
    parallel_for(2, available_cores(), [&](size_t side) {
      const Job& job = jobs[side];
      traces[side] = merged_trace(job.grid, weave(job.grid, foldings[side], job.segments),
                                  repertoire_of(jobs[1 - side].grid), merged->sides[side]);
      std::set<size_t> replicas;
      for (const Pass pass : foldings[side][0]) replicas.insert(pass.replica);
      merged->sides[side].folds_replicas = replicas.size() == job.grid.replicas;
    });
  }
  return std::make_unique<StepPair>(Graph(std::move(traces[0]), &criteria.mappings),
                                    Graph(std::move(traces[1])), places.target, criteria.mappings,
                                    progress, std::move(merged));
}

Graph merge_ranks(const std::vector<Location>& ranks, const ParallelSizes& sizes,
                  MergedStep& merged) {
  const Job job(ranks, sizes);
  return Graph(merged_trace(job.grid, weave(job.grid, fold(job.grid), job.segments), {}, merged));
}

std::string merging_note(const MergedPair& merged) {
  const auto& [target, golden] = merged.sides;
  return fmt::format(
      "The ranks were merged: the target has {}, and the golden run {}.{}{}", target.layout,
      golden.layout,
      target.loop_calls + golden.loop_calls == 0
          ? ""
          : " Of the calls outside the model, only those that lead to the loss were compared.",
      updates_note(merged));
}

}  // namespace tensorprobe::merge
