#include "tensorprobe/compare/pairing.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace tensorprobe {
namespace {

using Processes = std::map<std::pair<int64_t, int>, const Location*>;
using Steps = std::map<int64_t, Processes>;

Steps index(const Layout& layout, bool by_step) {
  Steps steps;
  for (const Location& location : layout.locations) {
    steps[by_step ? location.step : 0][{location.rank, location.extra_process}] = &location;
  }
  return steps;
}

void note_missing(const Processes& present, const Processes& other, Pairing& pairing) {
  const Path step_folder = other.begin()->second->dump_file.parent_path().parent_path();
  for (const auto& [key, location] : present) {
    if (other.contains(key)) continue;
    const Path folder = location->dump_file.parent_path();
    pairing.missing_ranks.push_back(fmt::format("{}: {} is missing; the other run has {}",
                                                step_folder.string(), folder.filename().string(),
                                                folder.string()));
  }
}

std::vector<int64_t> steps_missing_from(const Steps& other, const Steps& present) {
  std::vector<int64_t> steps;
  for (const auto& [step, processes] : present) {
    if (!other.contains(step)) steps.push_back(step);
  }
  return steps;
}

}  // namespace

std::vector<std::string> narrow(Layout& layout, const std::vector<int64_t>& steps,
                                const std::vector<int64_t>& ranks, const Path& path) {
  std::vector<std::string> problems;
  const auto keep = [&](const std::vector<int64_t>& wanted, int64_t Location::*number,
                        std::string_view noun) {
    std::erase_if(layout.locations, [&](const Location& location) {
      return !wanted.empty() && std::ranges::count(wanted, location.*number) == 0;
    });
    for (const int64_t one : wanted) {
      if (std::ranges::count(layout.locations, one, number) == 0)
        problems.push_back(fmt::format("{}: there is no {} {}", path.string(), noun, one));
    }
  };
  keep(steps, &Location::step, "step");
  if (!layout.locations.empty()) keep(ranks, &Location::rank, "rank");
  return problems;
}

Pairing pair_locations(const Layout& target, const Layout& golden) {
  Pairing pairing;
  if (target.extent == Extent::kRank && golden.extent == Extent::kRank) {
    pairing.pairs.push_back({target.locations[0], golden.locations[0]});
    return pairing;
  }
  const Extent wider = std::min(target.extent, golden.extent);
  pairing.extent = wider;
  const Extent narrower = std::max(target.extent, golden.extent);
  const Steps targets = index(target, wider == Extent::kRun);
  const Steps goldens = index(golden, wider == Extent::kRun);
  for (const auto& [step, processes] : targets) {
    if (!goldens.contains(step)) continue;
    const Processes& others = goldens.at(step);
    const auto is_shared = [&](const auto& process) { return others.contains(process.first); };
    if (processes.size() == others.size() && std::ranges::none_of(processes, is_shared)) {
      pairing.is_by_position = true;
      auto other = others.begin();
      for (const auto& [key, location] : processes)
        pairing.pairs.push_back({*location, *(other++)->second});
      continue;
    }
    for (const auto& [key, location] : processes) {
      if (others.contains(key)) pairing.pairs.push_back({*location, *others.at(key)});
    }
    if (narrower == Extent::kRank) continue;
    note_missing(processes, others, pairing);
    note_missing(others, processes, pairing);
  }
  if (narrower == Extent::kRun) {
    pairing.target_only_steps = steps_missing_from(goldens, targets);
    pairing.golden_only_steps = steps_missing_from(targets, goldens);
  }
  return pairing;
}

}  // namespace tensorprobe
