#include "tensorprobe/compare/trial.h"

#include "tensorprobe/compare/settlement.h"
#include "tensorprobe/compare/testimony_json.h"

namespace tensorprobe {

auto wire_fields(Wired<Summons> auto& summons) { return std::tie(summons.number, summons.brief); }

namespace {

// A step of no more records than this is worth judging again just for its marks and limits.
constexpr size_t kMostRecordsForDetail = 300'000;
// A change in a limit may get only one exchange further in each round, so it is not waited for.
constexpr int kMostRoundsForLimits = 4;
// Each round settles at least the next exchange, and nearly always all of them.
constexpr int kMostRounds = 24;

// What the leader tells a worker after a round.
struct Orders {
  std::vector<Summons> summonses;
  bool is_settled = false;
  Renumbering renumbering;
  Precedents precedents;
};

auto wire_fields(Wired<Orders> auto& orders) {
  return std::tie(orders.summonses, orders.is_settled, orders.renumbering, orders.precedents);
}

// The leader's own part needs no packing.
void gather(Crew& crew, std::map<size_t, Testimony> own, std::vector<Testimony>& all) {
  const std::vector<std::string> texts =
      crew.gather(crew.is_leader() ? "" : deflated(to_wire(own)));
  for (size_t worker = 0; worker < texts.size(); ++worker) {
    if (worker > 0) own = from_wire<std::map<size_t, Testimony>>(inflated(texts[worker]));
    for (auto& [number, testimony] : own) all.at(number) = std::move(testimony);
  }
}

Orders scatter(Crew& crew, std::vector<Orders> orders) {
  std::vector<std::string> texts(orders.size());
  for (size_t worker = 1; worker < orders.size(); ++worker) texts[worker] = to_wire(orders[worker]);
  const std::string own = crew.scatter(std::move(texts));
  return crew.is_leader() ? std::move(orders[0]) : from_wire<Orders>(own);
}

Settlement::Need least_need(std::span<const Testimony> testimonies, int round) {
  if (round >= kMostRoundsForLimits) return Settlement::Need::kDoubt;
  size_t records = 0;
  for (const Testimony& testimony : testimonies) records += testimony.records;
  const bool is_large = records > kMostRecordsForDetail || is_every_job_large();
  return is_large ? Settlement::Need::kSlack : Settlement::Need::kDetail;
}

std::vector<Orders> settle(std::span<const Case> cases, size_t workers, int round, Causes& causes,
                           Trial::Minutes& minutes) {
  Settlement settlement(minutes.testimonies, causes.size());
  const Settlement::Need least = least_need(minutes.testimonies, round);
  std::vector<Orders> orders(workers);
  minutes.unsettled_rank.reset();
  for (size_t rank = 0; rank < cases.size(); ++rank) {
    if (settlement.need(rank) < least) continue;
    orders[cases[rank].worker].summonses.push_back({rank, settlement.brief(rank)});
    minutes.unsettled_rank = minutes.unsettled_rank.value_or(cases[rank].places.target.rank);
  }
  if (minutes.unsettled_rank && round < kMostRounds) return orders;
  settlement.conclude(causes);
  orders.assign(workers, {.is_settled = true, .precedents = causes.precedents()});
  for (size_t rank = 0; rank < cases.size(); ++rank)
    orders[cases[rank].worker].renumbering[rank] = settlement.numbers(rank);
  return orders;
}

}  // namespace

Trial::Minutes Trial::try_step(std::span<const Case> cases) {
  hand_over_pasts(cases);
  bench_.open(cases, precedents_);
  Minutes minutes{std::vector<Testimony>(crew_.is_leader() ? cases.size() : 0)};
  Orders orders;
  for (size_t rank = 0; rank < cases.size(); ++rank) {
    if (cases[rank].worker == crew_.number()) orders.summonses.push_back({rank});
  }
  for (int round = 1; !orders.is_settled; ++round) {
    gather(crew_, bench_.hear(orders.summonses), minutes.testimonies);
    orders =
        scatter(crew_, crew_.is_leader() ? settle(cases, crew_.count(), round, causes_, minutes)
                                         : std::vector<Orders>());
  }
  bench_.close(orders.renumbering);
  precedents_ = std::move(orders.precedents);
  return minutes;
}

void Trial::hand_over_pasts(std::span<const Case> cases) {
  std::map<Process, Past> leaving;
  bool is_any_moved = false;
  for (const Case& subject : cases) {
    size_t& holder = holders_.try_emplace(subject.process(), subject.worker).first->second;
    if (holder == subject.worker) continue;
    is_any_moved = true;
    if (std::exchange(holder, subject.worker) == crew_.number())
      leaving[subject.process()] = std::exchange(bench_.past_of(subject.process()), {});
  }
  if (!is_any_moved) return;
  for (const std::string& text : crew_.all_gather(to_wire(leaving))) {
    for (auto& [process, past] : from_wire<std::map<Process, Past>>(text)) {
      if (holders_.at(process) == crew_.number()) bench_.past_of(process) = std::move(past);
    }
  }
}

}  // namespace tensorprobe
