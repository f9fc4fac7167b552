#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "tensorprobe/cluster/finished_work.h"
#include "tensorprobe/compare/hearing.h"

namespace tensorprobe {

// Calls one of a step's cases to be judged.
struct Summons {
  size_t number = 0;  // Of the case.
  Brief brief;
};

// For each case, by its number: the numbers that its new claims have among the causes.
using Renumbering = std::map<size_t, std::vector<size_t>>;

// Whether TENSORPROBE_JOB_IS_LARGE=1 makes any job take the path of one that is too large to keep
// in memory or to judge twice. The tests use that.
bool is_every_job_large();

// One worker's part. It judges its cases of one step after another, as many at once as cores and
// memory allow, and shows each to the hooks. What an earlier run has judged, it does not read.
class Bench {
 public:
  // `total` is the number of its cases in all steps.
  Bench(const Crew& crew, const FinishedWork& work, const Criteria& criteria,
        const CompareHooks& hooks, size_t total);

  // `cases` are those of all workers.
  void open(std::span<const Case> cases, Precedents earlier);
  std::map<size_t, Testimony> hear(std::span<const Summons> summonses);
  void close(const Renumbering& renumbering);

  Past& past_of(Process process) { return pasts_[process]; }

 private:
  struct Seat {
    const Case* subject;
    Past* before;
    Past after;
    Brief brief;
    size_t hearings = 0;
    std::string inputs;             // The stamps of its files, and all else but the brief.
    std::unique_ptr<Hearing> kept;  // Between hearings.
    bool is_shown = false;          // As it was last judged.
  };

  Testimony hear(Seat& seat, const Brief& brief);
  Testimony judge(Seat& seat, bool may_keep);
  std::string inputs_of(const Seat& seat) const;
  std::string key_of(const Seat& seat) const;
  void show(Seat& seat);
  void tell_progress(double share_of_one);

  const Crew& crew_;
  const FinishedWork& work_;
  const Criteria& criteria_;
  const CompareHooks& hooks_;
  size_t total_;
  std::atomic<size_t> done_ = 0;
  bool has_begun_;
  std::map<Process, Past> pasts_;

  Precedents earlier_;
  std::map<size_t, Seat> seats_;
  int threads_ = 1;
  bool has_room_for_all_ = false;
};

}  // namespace tensorprobe
