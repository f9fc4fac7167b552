#include "tensorprobe/cluster/sharing.h"

#include <algorithm>

namespace tensorprobe {
namespace {

using Process = std::pair<int64_t, int>;

std::vector<Chore> chores_of(const Survey& survey) {
  std::vector<Chore> chores;
  chores.reserve(survey.layout.locations.size());
  for (const Location& location : survey.layout.locations)
    chores.push_back({&location, &survey.audiences[survey.audience_of[chores.size()]]});
  return chores;
}

// `steps` counts a rank's steps by who can judge them.
Workers ablest(const std::map<const Workers*, size_t>& steps, size_t count) {
  std::vector<size_t> within_reach(count);
  for (const auto& [able, number] : steps) {
    for (const size_t worker : *able) within_reach.at(worker) += number;
  }
  const size_t most = std::ranges::max(within_reach);
  Workers workers;
  for (size_t worker = 0; worker < count; ++worker) {
    if (within_reach[worker] == most) workers.push_back(worker);
  }
  return workers;
}

}  // namespace

Shares::Shares(const Crew& crew, const Survey& survey) : Shares(crew, chores_of(survey)) {}

Shares::Shares(const Crew& crew, std::span<const Chore> chores) {
  std::map<Process, std::map<const Workers*, size_t>> steps;
  for (const auto& [location, able] : chores)
    ++steps[{location->rank, location->extra_process}][able];
  std::vector<std::pair<Process, Workers>> choices;
  choices.reserve(steps.size());
  for (const auto& [process, own] : steps) choices.emplace_back(process, ablest(own, crew.count()));
  // Those with the least choice go first, and the rest even out the load.
  std::ranges::stable_sort(choices, {}, [](const auto& choice) { return choice.second.size(); });
  std::vector<size_t> loads(crew.count());
  for (const auto& [process, workers] : choices) {
    const size_t idlest = std::ranges::min(workers, {}, [&](size_t one) { return loads[one]; });
    ++loads[idlest];
    workers_[process] = idlest;
  }
}

size_t Shares::worker_of(const Location& location) const {
  return workers_.at({location.rank, location.extra_process});
}

size_t reader_of(const Location& location, const Survey& survey, const Shares& shares) {
  const Workers& seers = survey.seers_of(location);
  const size_t usual = shares.worker_of(location);
  if (seers.empty() || std::ranges::binary_search(seers, usual)) return usual;
  return seers[static_cast<size_t>(location.rank) % seers.size()];
}

}  // namespace tensorprobe
