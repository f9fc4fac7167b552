#include "tensorprobe/compare/merge/grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/noise/measurement.h"

namespace tensorprobe::merge {
namespace {

// A stage may be handed its input aside from its arguments, so its first records are searched.
constexpr size_t kFirstRecords = 64;

using Members = std::vector<const RankStep*>;

// The floating-point tensors that come into a rank's first pass from nowhere.
std::set<uint64_t> arrivals(const RankStep& step) {
  std::set<uint64_t> found;
  std::set<uint64_t> made{0};
  const Graph& graph = step.graph();
  for (size_t index = 0, seen = 0; index < graph.size() && seen < kFirstRecords; ++index) {
    if (step.role(index).stream != Stream::kForward) continue;
    ++seen;
    for (const Leaf& leaf : graph[index].leaves) {
      if (leaf.tensor == nullptr || rounding_of(*leaf.tensor) == 0) continue;
      const uint64_t key = fingerprint(*leaf.tensor);
      if (made.insert(key).second && !leaf.is_output && parameter_name(graph[index], leaf).empty())
        found.insert(key);
    }
  }
  return found;
}

bool has_like_modules(const RankStep& a, const RankStep& b) {
  const std::set<std::string_view> paths(a.graph().modules().begin(), a.graph().modules().end());
  const auto common = static_cast<size_t>(std::ranges::count_if(
      b.graph().modules(), [&](std::string_view path) { return paths.contains(path); }));
  return 2 * common > paths.size() + b.graph().modules().size() - common;
}

// A stage follows the ranks that it exchanges messages with, or whose results it takes. Pipelines
// run from lower ranks to higher ones.
std::vector<Members> find_stages(std::span<const RankStep> steps) {
  std::vector<Members> stages;
  std::map<int64_t, size_t> after_rank;
  std::map<uint64_t, size_t> after_result;
  for (const RankStep& step : steps) {
    size_t stage = 0;
    const auto follow = [&](const auto& known, auto key) {
      if (const auto found = known.find(key); found != known.end())
        stage = std::max(stage, found->second);
    };
    for (const int64_t rank : step.neighbours()) follow(after_rank, rank);
    const std::set<uint64_t> taken = arrivals(step);
    for (const uint64_t key : taken) follow(after_result, key);
    while (stage < stages.size() && !has_like_modules(*stages[stage][0], step)) ++stage;
    stages.resize(std::max(stages.size(), stage + 1));
    stages[stage].push_back(&step);
    after_rank[step.rank()] = stage + 1;
    for (const Visit& visit : step.visits()) {
      for (const TensorInfo* result : visit.outputs) {
        if (!taken.contains(fingerprint(*result)))
          after_result.try_emplace(fingerprint(*result), stage + 1);
      }
    }
  }
  return stages;
}

// For each rank of the first stage: its replica. Ranks that are given the same data share one.
std::vector<size_t> find_replicas(const Members& ranks) {
  std::map<uint64_t, size_t> numbers;
  std::vector<size_t> replicas;
  for (const RankStep* step : ranks) {
    uint64_t key = 0;
    for (size_t pass = 0; pass < step->passes(); ++pass) {
      for (const TensorInfo* tensor : step->data(pass)) key = mixed(key, fingerprint(*tensor));
    }
    replicas.push_back(numbers.try_emplace(key, numbers.size()).first->second);
  }
  const auto is_even = [&](size_t replica) {
    return static_cast<size_t>(std::ranges::count(replicas, replica)) * numbers.size() ==
           ranks.size();
  };
  if (!std::ranges::all_of(replicas, is_even)) {
    for (size_t at = 0; at < replicas.size(); ++at) replicas[at] = at;
  }
  return replicas;
}

}  // namespace

std::string Grid::text() const {
  std::vector<std::string> parts;
  if (stages > 1) parts.push_back(fmt::format("{} pipeline stages", stages));
  if (replicas > 1) parts.push_back(fmt::format("{} shares of the batch", replicas));
  if (peers > 1) parts.push_back(fmt::format("{} ranks on the same data", peers));
  if (microbatches() > 1) parts.push_back(fmt::format("{} passes each", microbatches()));
  const std::string count = counted(std::ssize(ranks), "rank");
  return parts.empty() ? count : fmt::format("{} ({})", count, fmt::join(parts, ", "));
}

Grid find_grid(std::span<const RankStep> steps, const ParallelSizes& sizes, const Path& folder) {
  const int64_t count = std::ssize(steps);
  if (count % std::max<int64_t>(sizes.tensor, 1) != 0 ||
      count / std::max<int64_t>(sizes.tensor, 1) % std::max<int64_t>(sizes.pipeline, 1) != 0) {
    fail("{}: it has {}, which --tp and --pp do not divide", folder.string(),
         counted(count, "rank"));
  }
  std::vector<Members> stages = sizes.pipeline > 0
                                    ? std::vector<Members>(static_cast<size_t>(sizes.pipeline))
                                    : find_stages(steps);
  for (int64_t rank = 0; rank < count && sizes.pipeline > 0; ++rank) {
    stages[static_cast<size_t>(sizes.coordinate("pp", rank, count))].push_back(
        &steps[static_cast<size_t>(rank)]);
  }
  const auto is_uneven = [&](const Members& stage) { return stage.size() != stages[0].size(); };
  if (std::ranges::any_of(stages, is_uneven) ||
      std::ssize(stages[0]) % std::max<int64_t>(sizes.tensor, 1) != 0) {
    fail("{}: its ranks do not form pipeline stages of one size; give --tp and --pp",
         folder.string());
  }

  std::vector<size_t> replicas = find_replicas(stages[0]);
  ParallelSizes known = sizes;
  known.pipeline = std::ssize(stages);
  for (size_t at = 0; at < replicas.size() && sizes.tensor > 0; ++at)
    replicas[at] = static_cast<size_t>(known.coordinate("dp", stages[0][at] - steps.data(), count));
  Grid grid{stages.size(), std::ranges::max(replicas) + 1};
  grid.peers = replicas.size() / grid.replicas;
  for (const Members& stage : stages) {
    std::multimap<size_t, const RankStep*> by_replica;
    for (size_t at = 0; at < stage.size(); ++at) by_replica.emplace(replicas[at], stage[at]);
    for (const auto& [replica, step] : by_replica) grid.ranks.push_back(step);
  }
  for (const RankStep& step : steps) {
    if (step.passes() == steps[0].passes()) continue;
    fail("{}: rank {} calls its model {} and rank {} {}, so the ranks cannot be merged",
         folder.string(), steps[0].rank(), counted(static_cast<int64_t>(steps[0].passes()), "time"),
         step.rank(), counted(static_cast<int64_t>(step.passes()), "time"));
  }
  return grid;
}

}  // namespace tensorprobe::merge
