#include "tensorprobe/trend/drift_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tensorprobe::trend {
namespace {

constexpr std::array kCompared{Figure::kNorm, Figure::kMean, Figure::kMax, Figure::kMin};
constexpr int kTellingChanges = 3;
constexpr double kTellingUnits = 100;  // Of rounded figures.

bool is_shared(Kind kind) {
  return kind == Kind::kParameter || kind == Kind::kUpdated || kind == Kind::kReduced;
}

bool is_comparable(const Figures& figures) {
  const auto has = [&](Figure figure) { return figures[figure].has_value(); };
  const auto is_finite = [&](Figure figure) { return std::isfinite(figures[figure].value_or(0)); };
  return std::ranges::any_of(kCompared, has) && std::ranges::all_of(kCompared, is_finite);
}

double distance(const Figures& a, const Figures& b) {
  double most = 0;
  for (const Figure figure : kCompared) {
    if (a[figure] && b[figure]) most = std::max(most, std::abs(*a[figure] - *b[figure]));
  }
  return most;
}

// Whether it is like random weights, and unlike a constant that Adam has moved once.
bool is_distinctive(const Point& point, const Catalog& catalog, double resolution) {
  const Kind kind = catalog.series[point.series].kind;
  const Shape& shape = catalog.forms[point.form].shape;
  const std::optional<double> max = point.figures[Figure::kMax];
  const std::optional<double> min = point.figures[Figure::kMin];
  const double size = size_of(point, catalog).value_or(0);
  if (size <= kTellingUnits * resolution || shape.size() == 1 || kind == Kind::kReduced)
    return false;
  if (!max || !min) return kind == Kind::kParameter && shape.size() > 1;
  const double largest = std::max(std::abs(*max), std::abs(*min));
  const bool is_even = kind == Kind::kUpdated && std::abs(*max + *min) <= 1e-3 * largest;
  return *max - *min > largest / 2 && !is_even;
}

std::string ranks_text(const std::vector<int64_t>& ranks) {
  constexpr size_t kMostNamed = 6;
  const auto named = std::span(ranks).first(std::min(ranks.size(), kMostNamed));
  return fmt::format(
      "rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(named, ", "),
      ranks.size() > kMostNamed ? fmt::format(" and {} more", ranks.size() - kMostNamed) : "");
}

}  // namespace

std::vector<DriftSearch::Party> DriftSearch::parties_of(const Party& members) {
  std::map<std::array<double, kCompared.size()>, size_t> places;
  std::vector<Party> parties;
  for (const Member& member : members) {
    std::array<double, kCompared.size()> key{};
    for (size_t at = 0; at < key.size(); ++at)
      key[at] = member.point->figures[kCompared[at]].value_or(0);
    const auto [place, is_new] = places.try_emplace(key, parties.size());
    (is_new ? parties.emplace_back() : parties[place->second]).push_back(member);
  }
  return parties;
}

DriftSearch::Group DriftSearch::group_of(const Party& party, const Group* before) const {
  const auto& [step, point] = party.front();
  Group group{.figures = point->figures};
  for (const Member& member : party) group.ranks.push_back(member.step->rank);
  if (before == nullptr) {
    group.are_replicas = is_distinctive(*point, catalog_, step->resolution);
    return group;
  }
  const bool has_moved =
      distance(before->figures, group.figures) > kTellingUnits * step->resolution;
  // Slow movement adds up.
  if (!has_moved && !before->are_replicas) group.figures = before->figures;
  group.changes = std::min(before->changes + (has_moved ? 1 : 0), kTellingChanges);
  group.are_replicas = before->are_replicas || group.changes == kTellingChanges;
  return group;
}

// The majority is right. Between equals, it is those not yet blamed, then those that moved less.
Anomaly DriftSearch::blame(std::vector<Party> parties, const Group& before) {
  std::ranges::stable_sort(parties, {}, [&](const Party& party) {
    return std::tuple(-std::ssize(party), blamed_.contains(party.front().step->rank),
                      distance(party.front().point->figures, before.figures));
  });
  const Point& usual = *parties.front().front().point;
  std::vector<int64_t> sound;
  std::vector<int64_t> apart;
  for (const Party& party : parties) {
    for (const Member& member : party)
      (&party == parties.data() ? sound : apart).push_back(member.step->rank);
  }
  const auto known = std::ranges::find_if(
      parties.begin() + 1, parties.end(),
      [&](const Party& party) { return blamed_.contains(party.front().step->rank); });
  const Member culprit = (known != parties.end() ? *known : parties[1]).front();
  const Step* step = culprit.step;
  const Point* point = culprit.point;
  blamed_.insert(step->rank);
  std::ranges::sort(apart);
  const Figure figure = *std::ranges::find_if(kCompared, [&](Figure it) {
    return point->figures[it].value_or(0) != usual.figures[it].value_or(0);
  });
  const Series& series = catalog_.series[point->series];
  const std::string predicate = fmt::format(
      "was the same on {} ranks, and now differs on {}: its {} is {:.9g} on rank {}, and {:.9g} "
      "on {}.",
      before.ranks.size(), ranks_text(apart), name_of(figure), point->figures[figure].value_or(0),
      step->rank, usual.figures[figure].value_or(0), ranks_text(sound));

  return {Rule::kDrift,
          series,
          step->number,
          step->rank,
          0,
          kWholeStep,
          point - step->points.data(),
          sentence_on(series, predicate)};
}

void DriftSearch::follow(const Party& members, std::vector<Anomaly>& found) {
  std::optional<std::vector<Group>>& groups = groups_[members.front().point->series];
  std::vector<Group> next;
  const auto add = [&](const std::vector<Party>& parties, const Group* before) {
    for (const Party& party : parties) {
      if (party.size() > 1) next.push_back(group_of(party, before));
    }
  };
  if (!groups) {
    if (members.size() == 1) return;
    add(parties_of(members), nullptr);
    groups.emplace();
  }
  for (Group& group : *groups) {
    Party present;
    for (const int64_t rank : group.ranks) {
      const auto member =
          std::ranges::lower_bound(members, rank, {}, [](Member it) { return it.step->rank; });
      if (member != members.end() && member->step->rank == rank) present.push_back(*member);
    }
    const std::vector<Party> parties = parties_of(present);
    if (parties.size() < 2 && present.size() < group.ranks.size()) {
      next.push_back(std::move(group));
      continue;
    }
    if (parties.size() > 1 && group.are_replicas) found.push_back(blame(parties, group));
    add(parties, &group);
  }
  groups = std::move(next);
}

std::vector<Anomaly> DriftSearch::judge(std::span<const Step> steps) {
  std::vector<Anomaly> found;
  if (steps.size() < 2) return found;
  groups_.resize(catalog_.series.size());
  std::vector<Party> members(catalog_.series.size());
  for (const Step& step : steps) {
    for (const Point& point : step.points) {
      const auto& groups = groups_[point.series];
      Party& own = members[point.series];
      if ((groups && groups->empty()) || (!own.empty() && own.back().step == &step)) continue;
      if (is_shared(catalog_.series[point.series].kind) && is_comparable(point.figures))
        own.push_back({&step, &point});
    }
  }
  for (const Party& party : members) {
    if (!party.empty()) follow(party, found);
  }
  return found;
}

}  // namespace tensorprobe::trend
