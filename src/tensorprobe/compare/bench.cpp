#include "tensorprobe/compare/bench.h"

#include <algorithm>
#include <cstdlib>

#include "tensorprobe/base/move_apart.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/cluster/digest.h"
#include "tensorprobe/compare/testimony_json.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// The size of the recordings that a machine may have in memory at once, where they take up to three
// times as much.
constexpr uintmax_t kMostBytesAtOnce = 400'000'000;

uintmax_t bytes_of(const Location& location) {
  uintmax_t most = 0;
  for (const Path& file : {location.dump_file, location.dump_file.parent_path() / kJournalFile}) {
    std::error_code missing;
    const uintmax_t size = std::filesystem::file_size(file, missing);
    if (!missing) most = std::max(most, size);
  }
  return most;
}

std::vector<const Location*> all_locations(const Case& subject) {
  std::vector<const Location*> all;
  for (const LocationPair* places : {&subject.places, subject.good ? &*subject.good : nullptr}) {
    if (places == nullptr) continue;
    for (const auto& side : locations_of(*places)) all.insert(all.end(), side.begin(), side.end());
  }
  return all;
}

bool receives(const Testimony& testimony) {
  return std::ranges::any_of(testimony.stops,
                             [](const Stop& stop) { return stop.receipt.has_value(); });
}

}  // namespace

bool is_every_job_large() {
  const char* value = std::getenv("TENSORPROBE_JOB_IS_LARGE");
  return value != nullptr && std::string_view(value) == "1";
}

Bench::Bench(const Crew& crew, const FinishedWork& work, const Criteria& criteria,
             const CompareHooks& hooks, size_t total)
    : crew_(crew),
      work_(work),
      criteria_(criteria),
      hooks_(hooks),
      total_(total),
      has_begun_(work.is_on()) {}

void Bench::open(std::span<const Case> cases, Precedents earlier) {
  earlier_ = std::move(earlier);
  uintmax_t all = 0;
  uintmax_t largest = 1;
  for (size_t number = 0; number < cases.size(); ++number) {
    const Case& subject = cases[number];
    if (subject.worker != crew_.number()) continue;
    seats_.emplace(number, Seat{&subject, &past_of(subject.process())});
    uintmax_t bytes = 0;
    for (const Location* location : all_locations(subject)) bytes += bytes_of(*location);
    all += bytes;
    largest = std::max(largest, bytes);
  }
  const uintmax_t room = kMostBytesAtOnce / crew_.local_count();
  has_room_for_all_ = (all <= room || seats_.size() == 1) && !is_every_job_large();
  threads_ = static_cast<int>(
      std::clamp<uintmax_t>(room / largest, 1, static_cast<uintmax_t>(crew_.cores())));
}

std::map<size_t, Testimony> Bench::hear(std::span<const Summons> summonses) {
  std::map<size_t, Testimony> testimonies;
  for (const Summons& summons : summonses) testimonies[summons.number];
  const auto hear_one = [&](size_t at) {
    const Summons& summons = summonses[at];
    testimonies.at(summons.number) = hear(seats_.at(summons.number), summons.brief);
  };
  size_t first = 0;
  while (first < summonses.size() && !has_begun_) hear_one(first++);
  parallel_for(summonses.size() - first, threads_, [&](size_t at) { hear_one(first + at); });
  return testimonies;
}

Testimony Bench::hear(Seat& seat, const Brief& brief) {
  seat.brief = brief;
  seat.is_shown = false;
  const bool is_new = seat.hearings++ == 0;
  Testimony testimony;
  if (work_.is_on()) {
    if (is_new) seat.inputs = inputs_of(seat);
    const std::string name =
        fmt::format("{}.judged{}", entry_name(seat.subject->places.target), seat.hearings);
    const std::string key = key_of(seat);
    if (const std::optional<std::string> found = work_.find(name, key)) {
      std::tie(testimony, seat.after) = from_wire<std::pair<Testimony, Past>>(*found);
      testimony.was_recalled = true;
      seat.kept.reset();
    } else {
      testimony = judge(seat, has_room_for_all_);
      // What could not be read may be readable next time, with no change in its stamp.
      if (testimony.count.coverage.unreadable == 0)
        work_.keep(name, key, to_wire(std::tie(testimony, seat.after)));
    }
  } else {
    testimony = judge(seat, has_room_for_all_);
  }
  if (is_new) ++done_;
  tell_progress(0);
  return testimony;
}

// Where the step is too large to keep, a pair is shown at once, since few are judged again.
Testimony Bench::judge(Seat& seat, bool may_keep) {
  if (!seat.kept) {
    const bool counts = seat.hearings == 1 && done_ < total_;
    seat.kept = std::make_unique<Hearing>(*seat.subject, criteria_, *seat.before,
                                          [&](double share) { tell_progress(counts ? share : 0); });
  }
  Testimony testimony = seat.kept->judge(earlier_, seat.brief, seat.after);
  if (!has_begun_ && testimony.was_read) {
    has_begun_ = true;
    hooks_.on_first(*seat.kept->pair());
  }
  if (!may_keep || !receives(testimony)) show(seat);
  if (!has_room_for_all_) move_apart(testimony, seat.after);
  return testimony;
}

void Bench::show(Seat& seat) {
  const std::unique_ptr<Hearing> hearing = std::move(seat.kept);
  seat.is_shown = true;
  if (hearing->pair() == nullptr) return;
  if (work_.is_on()) {
    hooks_.on_pair_to_keep(*hearing->pair(), seat.subject->places.target, key_of(seat));
  } else {
    hooks_.on_pair(*hearing->pair());
  }
}

void Bench::close(const Renumbering& renumbering) {
  const std::vector<std::pair<size_t, std::vector<size_t>>> all(renumbering.begin(),
                                                                renumbering.end());
  parallel_for(all.size(), threads_, [&](size_t at) {
    Seat& seat = seats_.at(all[at].first);
    const std::vector<size_t>& numbers = all[at].second;
    if (seat.kept) show(seat);
    if (!seat.is_shown && !hooks_.is_kept(seat.subject->places.target, key_of(seat)))
      judge(seat, false);
    if (work_.is_on()) seat.after.key = digest_of(key_of(seat) + to_wire(numbers));
    seat.after.history.renumber([&](size_t claim) {
      return claim < earlier_.size() || claim == kNone ? claim
                                                       : numbers.at(claim - earlier_.size());
    });
    *seat.before = std::move(seat.after);
  });
  seats_.clear();
}

std::string Bench::inputs_of(const Seat& seat) const {
  std::string inputs = seat.before->key + to_wire(earlier_);
  for (const Location* location : all_locations(*seat.subject)) inputs += stamp_of(*location);
  return digest_of(inputs);
}

std::string Bench::key_of(const Seat& seat) const {
  return digest_of(seat.inputs + to_wire(seat.brief));
}

void Bench::tell_progress(double share_of_one) {
  hooks_.on_progress((static_cast<double>(done_) + share_of_one) / static_cast<double>(total_));
}

}  // namespace tensorprobe
