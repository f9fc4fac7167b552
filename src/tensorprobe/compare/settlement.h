#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "tensorprobe/compare/testimony.h"

namespace tensorprobe {

// Follows the causes of one step from rank to rank, through the testimonies alone, and holds what
// each judge assumed of its deliveries against what the senders say. The time is linear in the
// number of stops. docs/method.md has the rules.
class Settlement {
 public:
  // Why a rank should be judged again, weakest first.
  enum class Need : uint8_t {
    kNo,
    kDetail,   // Some marks or limits would be others, and no finding.
    kSlack,    // Some limits would be tighter.
    kDoubt,    // A finding may come or go.
    kExcused,  // A difference was excused by something that no sender accounts for.
  };

  // `earlier` is the number of causes from the steps before. Ranks are places in `testimonies`.
  Settlement(std::span<const Testimony> testimonies, size_t earlier);

  Need need(size_t rank) const { return walkers_[rank].need; }
  const Brief& brief(size_t rank) const { return walkers_[rank].brief; }

  // Enters the claims, those that lead to others first.
  void conclude(Causes& causes);

  // After that: the number that each of a rank's new claims has among the causes, or kNone.
  std::vector<size_t> numbers(size_t rank) const;

 private:
  // All that is put into one exchange.
  struct Pool {
    Delivery delivery;
    size_t cause = kNone;
    uint64_t content = 0;
    size_t senders = 0;
    int64_t last_sender = kUnknownRank;
    size_t unposted = 0;
    std::vector<size_t> waiting;
  };

  // One rank on its way from stop to stop.
  struct Walker {
    size_t next = 0;
    bool has_posted = false;
    std::vector<size_t> causes;  // For each of its new claims so far.
    Lineage unnoticed;           // Of what it was delivered, and took for noise.
    Lineage lapsed;              // Of what it was delivered, and wrongly took for a consequence.
    Brief brief;
    Need need = Need::kNo;
  };

  // A new claim, or with kNone for that, a delivery whose cause went unnoticed.
  struct Event {
    size_t rank;
    size_t claim;
    size_t cause;
  };

  void announce();
  void advance(size_t rank, bool is_impatient);
  void pass_claims(size_t rank, size_t end);
  void post(size_t rank, const Stop& stop);
  Pool* source_of(const Stop& stop);
  void receive(size_t rank, const Stop& stop, const Pool* source);
  size_t cause_of(size_t rank, size_t claim) const;
  size_t number_of(size_t cause) const;
  void weigh(Causes& causes) const;

  std::span<const Testimony> testimonies_;
  size_t earlier_;
  std::map<std::pair<uint64_t, int64_t>, Pool> pools_;  // By channel and sequence.
  std::map<uint64_t, Pool*> messages_;                  // By content.
  std::vector<Walker> walkers_;
  std::set<size_t> ready_;
  std::set<size_t> blocked_;
  std::vector<Event> events_;
  // The step's new findings count on from `earlier_` as they are met, one place perhaps many times.
  std::vector<const Finding*> found_;
  std::vector<size_t> numbers_;  // For each of those.
};

}  // namespace tensorprobe
