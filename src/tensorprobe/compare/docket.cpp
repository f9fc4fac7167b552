#include "tensorprobe/compare/docket.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "tensorprobe/base/warning.h"
#include "tensorprobe/cluster/sharing.h"
#include "tensorprobe/compare/merge/merging.h"

namespace tensorprobe {
namespace {

Workers common(const Workers& some, const Workers& others) {
  Workers both;
  std::ranges::set_intersection(some, others, std::back_inserter(both));
  return both;
}

class Clerk {
 public:
  Clerk(Crew& crew, const Criteria& criteria) : crew_(crew), criteria_(criteria) {}

  Docket run(const Path& target, const Path& golden) {
    const std::array layouts{chosen_part(target, runs_[0]), chosen_part(golden, runs_[1])};
    if (!layouts[0] || !layouts[1]) return std::move(docket_);
    is_merged_ = have_other_layouts(*layouts[0], *layouts[1]);
    if (!criteria_.noise_run.empty()) find_good_run(*layouts[1]);
    Pairing& pairing = docket_.pairing.emplace(pair(*layouts[0], *layouts[1]));
    if (pairing.pairs.size() == 1) pairing.pairs[0].target.stack_file = criteria_.stack_file;
    add_unreadable(pairing.missing_ranks);
    for (const LocationPair& places : pairing.pairs) add_case(places);
    share_out();
    return std::move(docket_);
  }

 private:
  void add_unreadable(const std::vector<std::string>& problems) {
    docket_.unreadable.insert(docket_.unreadable.end(), problems.begin(), problems.end());
  }

  // Only a worker that sees the first rank can tell.
  bool have_other_layouts(const Layout& target, const Layout& golden) {
    const bool is_so = merge::have_other_layouts(target, golden, criteria_);
    return std::ranges::count(crew_.all_gather(is_so ? "other" : ""), "other") > 0;
  }

  Pairing pair(const Layout& target, const Layout& golden) const {
    return is_merged_ ? merge::pair_steps(target, golden) : pair_locations(target, golden);
  }

  Survey look_at(const Path& run) {
    Survey seen = survey(crew_, run);
    add_unreadable(seen.problems);
    for (const std::string& warning : seen.warnings) {
      if (crew_.is_leader()) warn(warning);
    }
    return seen;
  }

  std::optional<Layout> chosen_part(const Path& run, Survey& seen) {
    try {
      seen = look_at(run);
    } catch (const CrewError&) {
      throw;
    } catch (const Error& error) {
      add_unreadable({error.what()});
      return std::nullopt;
    }
    Layout layout = seen.layout;
    for (const Location& location : layout.locations) docket_.ranks.insert(location.rank);
    add_unreadable(narrow(layout, criteria_.steps, criteria_.ranks, run));
    if (layout.locations.empty()) return std::nullopt;
    return layout;
  }

  void find_good_run(const Layout& golden) {
    good_run_ = look_at(criteria_.noise_run);
    for (LocationPair& places : pair(good_run_.layout, golden).pairs)
      good_places_[places.golden.dump_file] = places;
    if (good_places_.empty()) {
      fail("{}: the run for --noise has no step and rank in common with the golden run",
           criteria_.noise_run.string());
    }
  }

  void add_case(const LocationPair& places) {
    Case subject{places};
    std::optional<LocationPair>& good = latest_good_[subject.process()];
    if (const auto own = good_places_.find(places.golden.dump_file); own != good_places_.end()) {
      good = own->second;
      subject.is_good_of_this_step = true;
    }
    subject.good = good;
    if (const Workers* able = able_for(subject)) {
      docket_.cases.push_back(std::move(subject));
      able_.push_back(able);
    }
  }

  // Those who see all of its folders. Null, with a problem, if there are none.
  const Workers* able_for(const Case& subject) {
    std::vector<std::pair<const Location*, const Survey*>> needed;
    const auto sides = locations_of(subject.places);
    for (size_t side = 0; side < 2; ++side) {
      for (const Location* location : sides[side]) needed.emplace_back(location, &runs_[side]);
    }
    if (subject.is_good_of_this_step) {
      const auto of_good = locations_of(*subject.good);
      for (const Location* location : of_good[0]) needed.emplace_back(location, &good_run_);
    }
    const auto whereabouts = [&](const auto& entry) {
      return fmt::format("{} is with {}", entry.first->dump_file.parent_path().string(),
                         crew_.name_of(entry.second->seers_of(*entry.first).at(0)));
    };
    Workers able = needed[0].second->seers_of(*needed[0].first);
    for (const auto& entry : needed) {
      able = common(able, entry.second->seers_of(*entry.first));
      if (!able.empty()) continue;
      const std::string what = is_merged_ ? "whose ranks must be merged since the layouts differ"
                                          : fmt::format("rank {}", subject.places.target.rank);
      add_unreadable({fmt::format(
          "No worker sees all of step {}, {}: {}, and {}. Put them on one node.",
          subject.places.target.step, what, whereabouts(needed[0]), whereabouts(entry))});
      return nullptr;
    }
    return &*audiences_.insert(std::move(able)).first;
  }

  // A rank stays with its worker, unless the job was restarted with it on another node.
  void share_out() {
    std::vector<Chore> chores;
    chores.reserve(docket_.cases.size());
    for (const Case& subject : docket_.cases)
      chores.push_back({&subject.places.target, able_[chores.size()]});
    const Shares shares(crew_, chores);
    for (size_t number = 0; number < chores.size(); ++number) {
      const auto& [location, able] = chores[number];
      const size_t usual = shares.worker_of(*location);
      docket_.cases[number].worker =
          std::ranges::binary_search(*able, usual)
              ? usual
              : (*able)[static_cast<size_t>(location->rank) % able->size()];
    }
  }

  Crew& crew_;
  const Criteria& criteria_;
  Docket docket_;
  bool is_merged_ = false;
  std::array<Survey, 2> runs_;
  Survey good_run_;
  std::map<Path, LocationPair> good_places_;  // By the golden run's file.
  std::map<Process, std::optional<LocationPair>> latest_good_;
  std::set<Workers> audiences_;
  std::vector<const Workers*> able_;  // For each case.
};

}  // namespace

std::array<std::vector<const Location*>, 2> locations_of(const LocationPair& places) {
  if (!places.is_merged()) return {{{&places.target}, {&places.golden}}};
  std::array<std::vector<const Location*>, 2> all;
  for (size_t side = 0; side < 2; ++side) {
    for (const Location& location : places.merged[side]) all[side].push_back(&location);
  }
  return all;
}

Docket draw_up_docket(Crew& crew, const Path& target, const Path& golden,
                      const Criteria& criteria) {
  return Clerk(crew, criteria).run(target, golden);
}

}  // namespace tensorprobe
