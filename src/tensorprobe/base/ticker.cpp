#include "tensorprobe/base/ticker.h"

#include <csignal>

namespace tensorprobe {

Ticker::Ticker(std::chrono::milliseconds interval, std::function<void()> tick)
    : thread_([this, interval, tick = std::move(tick)] {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, nullptr);  // Signals are the job's.
        std::unique_lock lock(mutex_);
        while (!ended_.wait_for(lock, interval, [this] { return has_ended_; })) tick();
      }) {}

Ticker::~Ticker() {
  {
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

}  // namespace tensorprobe
