#pragma once

// The workers that run one command between them. A process on its own is a crew of one, so that a
// command has one path for both.

#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cluster/launch.h"

namespace tensorprobe {

class Vigil;

// The crew cannot go on. The message names the worker that was lost or has failed. It is not a
// problem of one file: code that catches Error around a call of the crew must let this through.
class CrewError : public Error {
 public:
  using Error::Error;
};

class Crew {
 public:
  Crew() = default;
  // `vigil` may be null for a launch of one worker.
  Crew(const Launch& launch, Vigil* vigil) : launch_(&launch), vigil_(vigil) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  bool is_launched() const { return launch_ != nullptr; }  // By torchrun, even if alone.
  size_t number() const { return is_launched() ? launch_->number : 0; }
  size_t count() const { return is_launched() ? launch_->count : 1; }
  size_t local_number() const { return is_launched() ? launch_->local_number : 0; }
  size_t local_count() const { return is_launched() ? launch_->local_count : 1; }
  // Worker 0 prints the answer, and writes all that is not of one rank.
  bool is_leader() const { return number() == 0; }
  // This worker's share of its machine's.
  int cores() const;
  // "worker 3 on node-b".
  std::string name_of(size_t worker) const;

  // Every worker must make the same calls of these in the same order, from one thread. They wait
  // for as long as the others live, and throw CrewError. The texts are bytes, of any length.

  // The leader gets each worker's text, by number. The others get nothing, and do not wait.
  std::vector<std::string> gather(std::string text);
  // All get the leader's text.
  std::string broadcast(std::string text);
  // Each gets its own of the leader's texts.
  std::string scatter(std::vector<std::string> texts);
  std::vector<std::string> all_gather(std::string text);
  // Throws unless all give the same text. `what` is as in "options".
  void agree_on(std::string_view what, std::string text);

 private:
  std::string next_round() { return std::to_string(rounds_++); }
  void put(const std::string& key, std::string_view text);
  std::string take(const std::string& key, bool is_only_reader);
  std::string await(const std::string& key);
  template <typename Use>
  auto with_store(Use use) const;

  const Launch* launch_ = nullptr;
  Vigil* vigil_ = nullptr;
  size_t rounds_ = 0;
  std::vector<std::string> broadcast_keys_;  // They can go when all have been heard from again.
};

}  // namespace tensorprobe
