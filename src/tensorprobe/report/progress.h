#pragma once

#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>

namespace tensorprobe {

// Shows how far long work has come. Short work shows nothing. A terminal gets one line, which is
// rewritten and at last erased; a log gets a line now and then.
class ProgressLine {
 public:
  using Clock = std::chrono::steady_clock;

  ProgressLine(std::string activity, std::FILE* stream,
               Clock::duration delay = std::chrono::seconds(1));
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // `done` is from 0 to 1. Any thread may call this.
  void update(double done);

 private:
  std::string activity_;
  std::FILE* stream_;
  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point next_;
  std::mutex mutex_;
};

}  // namespace tensorprobe
