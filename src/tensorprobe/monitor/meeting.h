#pragma once

// How the monitors of a job's ranks talk. A collective would hang the job if one rank stayed away,
// so they use a key-value store, and every wait has an end.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tensorprobe/cluster/key_store.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::monitor {

class Store : public KeyStore {
 public:
  virtual void pause(double seconds) = 0;
  virtual double now() = 0;
};

// In each round every rank writes to the chair, the lowest that has a monitor, and gets a reply.
class Meeting {
 public:
  using Mail = std::map<int64_t, std::string>;  // By rank.

  Meeting(std::unique_ptr<Store> store, Place place);

  // Rounds have rising numbers. Only the chair calls `answer`. Nothing if no reply has come. A rank
  // that keeps the chair waiting for `patience` seconds is left out until it moves on.
  std::optional<std::string> hold(int64_t round, double patience, const std::string& letter,
                                  const std::function<Mail(const Mail&)>& answer);
  // Tells the others not to wait for this rank in any round up to this one.
  void pass(int64_t round);
  // The chair's process may be the store's server, so it stays until its replies have been read.
  void linger();

 private:
  struct Lateness {
    int times = 0;
    int64_t progress = 0;  // The rank's, when it was last waited for in vain.
  };

  void find_members();
  int64_t progress_of(int64_t rank);
  std::optional<std::string> await(const std::string& key, int64_t sender, int64_t round,
                                   double deadline);
  std::string chair(int64_t round, double deadline, const std::string& letter,
                    const std::function<Mail(const Mail&)>& answer);

  std::unique_ptr<Store> store_;
  Place place_;
  std::set<int64_t> members_;
  std::map<int64_t, Lateness> late_;
  uint64_t rounds_held_ = 0;
  std::vector<std::string> unread_;  // The keys of the last round's replies.
};

}  // namespace tensorprobe::monitor
