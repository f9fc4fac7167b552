#pragma once

// Notices a lost worker. Each worker has a pulse, which a thread keeps up however long the work
// takes, and each feels that of the next. So the traffic grows only as the number of workers.

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "tensorprobe/base/ticker.h"
#include "tensorprobe/cluster/launch.h"

namespace tensorprobe {

std::string host_name();

class Vigil {
 public:
  // Must end the process. It is called on a thread of its own, if there is trouble and the worker
  // is too busy to notice.
  using Abandon = std::function<void(const std::string& trouble)>;

  Vigil(const Launch& launch, Abandon abandon);

  KeyStore& store() { return *store_; }

  // "worker 3 on node-b".
  std::string name_of(size_t worker);

  // Why the crew cannot go on, once that is known.
  std::optional<std::string> trouble() const;
  // Tells the others, unless one of them has told of its own trouble first.
  void raise(const std::string& trouble);
  void note_lost_store(std::string_view cause);
  // Gives the others the time to hear of the trouble. The store may end with this worker.
  void linger() const;

 private:
  void note(const std::string& trouble);
  void beat();
  void feel_next();
  std::string explain_signal();
  void guard();

  const Launch& launch_;
  Abandon abandon_;
  double patience_;  // In seconds, as is the next.
  double period_;
  std::unique_ptr<KeyStore> store_;

  mutable std::mutex mutex_;
  std::optional<std::string> trouble_;

  // Time is counted in ticks, so that a machine that was suspended does not blame the others.
  int64_t beats_ = 0;
  std::optional<std::string> next_pulse_;
  int64_t silent_beats_ = 0;
  std::atomic<int64_t> ticks_since_beat_ = 0;
  int64_t ticks_in_trouble_ = 0;

  // The guard never uses the store, whose calls hang when its machine is cut off.
  std::optional<Ticker> guard_;
  std::optional<Ticker> pulse_;
};

}  // namespace tensorprobe
