#include "tensorprobe/monitor/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tensorprobe::monitor {
namespace {

// Adam's first step is the same on unrelated ranks whose gradients merely have the same signs.
constexpr int kTellingSteps = 3;

struct Side {
  Ranks ranks;
  Fingerprint print;
};

// The ranks by what they hold. The side that is taken to be right comes first: the largest, and
// of those the one that has changed least.
std::vector<Side> sides_of(const Ranks& group, const std::map<int64_t, const Holding*>& holders) {
  std::vector<Side> sides;
  for (const int64_t rank : group) {
    const auto held = holders.find(rank);
    if (held == holders.end()) continue;
    const Fingerprint print = held->second->print.value_or(Fingerprint{});
    auto side = std::ranges::find(sides, print.content,
                                  [](const Side& known) { return known.print.content; });
    if (side == sides.end()) side = sides.insert(side, {{}, print});
    side->ranks.push_back(rank);
  }
  std::ranges::stable_sort(
      sides, {}, [](const Side& side) { return std::pair(~side.ranks.size(), side.print.change); });
  return sides;
}

double relative_distance(const Fingerprint& a, const Fingerprint& b) {
  Sketch first;
  Sketch second;
  std::ranges::copy(a.sketch, first.begin());
  std::ranges::copy(b.sketch, second.begin());
  const double distance = sketch_distance(first, second);
  return distance == 0 ? 0 : distance / std::max(sketch_norm(first), sketch_norm(second));
}

struct Stray {
  int64_t rank;
  std::string how;
};

void find_strays(const std::vector<Side>& sides, double threshold, std::vector<Stray>& strays) {
  for (size_t at = 1; at < sides.size(); ++at) {
    const double distance = relative_distance(sides[0].print, sides[at].print);
    if (threshold > 0 && distance <= threshold) continue;
    const bool is_tie = sides[at].ranks.size() == sides[0].ranks.size();
    for (const int64_t rank : sides[at].ranks) {
      strays.push_back(
          {rank, fmt::format(
                     "on rank {} differs from its replica on rank {}{}.{}", rank, sides[0].ranks[0],
                     distance > 0 ? fmt::format(" by about {:.2g} of its norm", distance) : "",
                     is_tie && sides[0].print.change > 0 ? " Either may be at fault." : "")});
    }
  }
}

}  // namespace

void Replicas::learn(Tensor& tensor, const Holders& holders) {
  if (tensor.steps_alike >= kTellingSteps) return;
  Ranks movers;
  for (const auto& [rank, holding] : holders) {
    const bool is_known = !holding->replicas.empty() || !holding->splits.empty();
    if (!is_known && holding->print && holding->print->change > 0) movers.push_back(rank);
  }
  std::set<Ranks> alike;
  for (const Side& side : sides_of(movers, holders)) {
    if (side.ranks.size() > 1) alike.insert(side.ranks);
  }
  tensor.steps_alike = alike.empty() ? 0 : alike == tensor.alike ? tensor.steps_alike + 1 : 1;
  tensor.alike = std::move(alike);
}

std::vector<Anomaly> Replicas::judge(int64_t step, const std::map<int64_t, Letter>& letters,
                                     double threshold) {
  std::map<Series, Holders> seen;
  std::map<Series, std::set<Ranks>> declared;
  for (const auto& [rank, letter] : letters) {
    for (const Holding& holding : letter.holdings) {
      if (!holding.print) continue;
      seen[holding.series][rank] = &holding;
      for (const uint32_t group : holding.replicas)
        declared[holding.series].insert(letter.groups.at(group));
    }
  }
  std::vector<Anomaly> found;
  for (const auto& [series, holders] : seen) {
    // A parameter is one tensor, before and after its update.
    const Kind kind = series.kind == Kind::kUpdated ? Kind::kParameter : series.kind;
    Tensor& tensor = tensors_[{kind, series.chunk, series.name}];
    std::set<Ranks>& groups = declared[series];
    if (tensor.steps_alike >= kTellingSteps)
      groups.insert(tensor.alike.begin(), tensor.alike.end());
    if (series.kind == Kind::kUpdated) learn(tensor, holders);
    std::vector<Stray> strays;
    for (const Ranks& group : groups) find_strays(sides_of(group, holders), threshold, strays);
    // The sides of a tie may swap from step to step, so a tie is reported only once.
    const bool is_known = strays.size() <= tensor.reported.size();
    if (strays.empty()) tensor.reported.clear();
    for (const auto& [rank, how] : strays) {
      if (is_known || !tensor.reported.insert(rank).second) continue;
      found.push_back({Rule::kDrift, series, step, rank, letters.at(rank).place.pipeline_stage,
                       kWholeStep, holders.at(rank)->part.position, sentence_on(series, how)});
    }
  }
  return found;
}

}  // namespace tensorprobe::monitor
