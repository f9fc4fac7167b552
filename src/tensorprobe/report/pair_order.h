#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "tensorprobe/recording/layout.h"

namespace tensorprobe {

// Numbers the steps and ranks of a job as they were announced, in whatever order they are done.
class PairOrder {
 public:
  void expect(const Location& location);

  // What was not announced comes last. It may be called from any thread.
  size_t number_of(int64_t step, int64_t rank, const Path& folder);

 private:
  struct Expected {
    Path folder;
    size_t number;
    bool is_claimed = false;
  };

  std::mutex mutex_;
  std::multimap<std::pair<int64_t, int64_t>, Expected> expected_;  // By step and rank.
  size_t count_ = 0;
};

}  // namespace tensorprobe
