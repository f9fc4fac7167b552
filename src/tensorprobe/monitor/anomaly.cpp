#include "tensorprobe/monitor/anomaly.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace tensorprobe::monitor {
namespace {

constexpr size_t kMostOthers = 8;
constexpr size_t kMostSearched = 64;

auto place_of(const Anomaly& anomaly) {
  const Stage stage = traits(anomaly.series.kind).stage;
  const bool is_pass = stage == Stage::kForward || stage == Stage::kBackward;
  // A gradient that sums all micro-steps comes after them.
  const int32_t micro_step = anomaly.micro_step == kWholeStep ? INT32_MAX : anomaly.micro_step;
  const int64_t direction = stage <= Stage::kForward ? 1 : -1;
  return std::tuple(anomaly.step, is_pass ? Stage::kForward : stage, is_pass ? micro_step : 0,
                    stage, direction * anomaly.series.chunk, direction * anomaly.pipeline_stage,
                    anomaly.position, anomaly.rank, anomaly.rule);
}

bool is_of_size(Rule rule) {
  return rule == Rule::kSpike || rule == Rule::kTurbulence || rule == Rule::kLimit;
}

bool is_of_idleness(Rule rule) { return rule == Rule::kVanishing || rule == Rule::kStalled; }

}  // namespace

bool precedes(const Anomaly& a, const Anomaly& b) { return place_of(a) < place_of(b); }

std::string tag_of(const Series& series, int32_t micro_step, int64_t rank) {
  std::string_view task = traits(series.kind).name;
  if (series.kind == Kind::kReduced) task = "post_grad";
  if (series.kind == Kind::kUnreduced) task = micro_step == kWholeStep ? "pre_grad" : "acc_grad";
  return fmt::format("{}:{}{}/rank{}/{}", series.chunk, series.name,
                     micro_step == kWholeStep ? "" : fmt::format(":{}", micro_step), rank, task);
}

bool Episodes::follows(const Anomaly& anomaly, const Episode& episode) const {
  const Rule first = episode.first.rule;
  if (anomaly.step < episode.first.step || anomaly.step - episode.last_step > gap_) return false;
  if (first == Rule::kNonFinite) return true;
  if (first == Rule::kDrift) return anomaly.rule == first;
  return is_of_size(first) ? is_of_size(anomaly.rule)
                           : is_of_idleness(first) && is_of_idleness(anomaly.rule);
}

bool Episodes::add(const Anomaly& anomaly) {
  for (size_t back = 1; back <= std::min(episodes_.size(), kMostSearched); ++back) {
    Episode& episode = episodes_[episodes_.size() - back];
    if (!follows(anomaly, episode)) continue;
    episode.last_step = std::max(episode.last_step, anomaly.step);
    episode.ranks.insert(anomaly.rank);
    ++episode.followers;
    const std::string& name = anomaly.series.name;
    if (episode.others.size() < kMostOthers && name != episode.first.series.name &&
        std::ranges::count(episode.others, name) == 0) {
      episode.others.push_back(name);
    }
    return false;
  }
  episodes_.push_back({anomaly, anomaly.step, 0, {anomaly.rank}});
  return true;
}

}  // namespace tensorprobe::monitor
