#include "tensorprobe/compare/settlement.h"

#include <gtest/gtest.h>

#include <random>

namespace tensorprobe {
namespace {

using Need = Settlement::Need;

// Makes the testimonies that judges would give. A rank's values carry the first cause it has met.
class Job {
 public:
  explicit Job(size_t ranks) : testimonies(ranks), carried_(ranks, kNone) {
    for (size_t rank = 0; rank < ranks; ++rank) testimonies[rank].rank = static_cast<int64_t>(rank);
  }

  void find(size_t rank, const std::string& module) {
    const Finding finding{.kind = FindingKind::kOperator,
                          .module = module,
                          .phase = Phase::kForward,
                          .step = 0,
                          .rank = testimonies[rank].rank};
    claim(rank, {.finding = finding, .is_weighed = true});
    ++testimonies[rank].findings;
  }

  // With `is_far_off`, each receiver that has no cause yet takes the result for a consequence.
  void exchange(const std::vector<size_t>& senders, const std::vector<size_t>& receivers,
                bool is_far_off, double unexplained = 0) {
    ++channel_;
    std::set<size_t> members(senders.begin(), senders.end());
    members.insert(receivers.begin(), receivers.end());
    for (const size_t rank : members) {
      Testimony& own = testimonies[rank];
      own.stops.push_back({.channel = channel_,
                           .senders = senders.size(),
                           .claims = own.claims.size(),
                           .findings = own.findings});
    }
    for (const size_t rank : senders)
      testimonies[rank].stops.back().post = {
          .distance = 1, .cause = carried_[rank], .differs = true};
    for (const size_t rank : receivers) {
      Receipt& receipt = testimonies[rank].stops.back().receipt.emplace();
      receipt = {
          .was_tainted = carried_[rank] != kNone, .differs = true, .unexplained = unexplained};
      if (!is_far_off || receipt.was_tainted) continue;
      receipt.assumed.is_tainted = true;
      receipt.cause = claim(rank, {.consequences = {1, 0, {testimonies[rank].rank}}});
    }
  }

  std::vector<size_t> all() const {
    std::vector<size_t> ranks;
    while (ranks.size() < testimonies.size()) ranks.push_back(ranks.size());
    return ranks;
  }

  std::vector<size_t> to_judge_again() const {
    const Settlement settlement(testimonies, 0);
    std::vector<size_t> ranks = all();
    std::erase_if(ranks, [&](size_t rank) { return settlement.need(rank) < Need::kSlack; });
    return ranks;
  }

  std::vector<Finding> findings() const {
    Causes causes;
    Settlement(testimonies, 0).conclude(causes);
    return causes.ranked();
  }

  std::vector<Testimony> testimonies;

 private:
  size_t claim(size_t rank, Claim claim) {
    const size_t number = testimonies[rank].claims.size();
    testimonies[rank].claims[number] = std::move(claim);
    carried_[rank] = std::min(carried_[rank], number);
    return number;
  }

  std::vector<size_t> carried_;
  uint64_t channel_ = 0;
};

using Ranks = std::vector<size_t>;

TEST(SettlementTest, FollowsACauseFromTheLastStageBackToTheFirst) {
  for (const bool is_far_off : {true, false}) {
    Job job(1024);
    for (size_t rank = 0; rank < 1023; ++rank) job.exchange({rank}, {rank + 1}, false);
    job.find(1023, "last");
    for (size_t rank = 1023; rank > 0; --rank) job.exchange({rank}, {rank - 1}, is_far_off);
    EXPECT_EQ(job.to_judge_again(), Ranks{});
    const std::vector<Finding> findings = job.findings();
    ASSERT_EQ(findings.size(), 1);
    EXPECT_EQ(findings[0].rank, 1023);
    EXPECT_EQ(findings[0].consequences.ranks.size(), 1023);
  }
}

TEST(SettlementTest, DoubtsOnlyTheFindingsThatACauseHasReached) {
  Job job(4);
  job.find(1, "before");
  job.exchange({1, 2, 3}, {1, 2, 3}, false);
  job.find(0, "apart");
  job.find(3, "after");
  EXPECT_EQ(job.to_judge_again(), Ranks{3});
}

TEST(SettlementTest, LetsNoDifferencePassThatTheSendersDoNotAccountFor) {
  for (const bool is_far_off : {true, false}) {
    Job job(3);
    job.exchange({0, 1}, {0, 1}, is_far_off, 5);
    job.exchange({1}, {2}, false, 1);
    EXPECT_EQ(job.to_judge_again(), (Ranks{0, 1}));
  }
}

TEST(SettlementTest, NamesTheFirstOfTheRanksThatFindTheSame) {
  Job job(5);
  job.exchange(job.all(), job.all(), false);
  for (const size_t rank : job.all()) job.find(rank, "same");
  ASSERT_EQ(job.findings().size(), 1);
  EXPECT_EQ(job.findings()[0].rank, 0);
  EXPECT_EQ(job.findings()[0].repeats.ranks.size(), 5);
}

TEST(SettlementTest, EndsWhereTheRanksWaitForEachOther) {
  Job job(2);
  job.find(1, "own");
  job.exchange({0}, {1}, false);
  job.exchange({1}, {0}, false);
  std::swap(job.testimonies[0].stops[0], job.testimonies[0].stops[1]);
  EXPECT_EQ(job.findings().size(), 1);
}

TEST(SettlementTest, ReachesTheRanksThatAReplayOfRandomExchangesDoes) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200; ++trial) {
    Job job(12);
    const size_t planted = random() % 12;
    std::set<size_t> tainted;
    for (int turn = 0; turn < 16; ++turn) {
      if (turn == 4) {
        job.find(planted, "planted");
        tainted.insert(planted);
      }
      Ranks group = job.all();
      std::shuffle(group.begin(), group.end(), random);
      group.resize(2 + random() % 3);
      const Ranks senders = random() % 2 == 0 ? group : Ranks{group[0]};
      const bool carries =
          std::ranges::any_of(senders, [&](size_t r) { return tainted.contains(r); });
      job.exchange(senders, group, carries && random() % 2 == 0);
      if (carries) tainted.insert(group.begin(), group.end());
    }
    tainted.erase(planted);
    EXPECT_EQ(job.to_judge_again(), Ranks{});
    const std::set<int64_t> reached = job.findings().at(0).consequences.ranks;
    EXPECT_EQ(std::set<size_t>(reached.begin(), reached.end()), tainted) << trial;
  }
}

}  // namespace
}  // namespace tensorprobe
