#include "tensorprobe/report/progress.h"

#include <fmt/core.h>
#include <unistd.h>

namespace tensorprobe {

using namespace std::chrono_literals;

ProgressLine::ProgressLine(std::string activity, std::FILE* stream, Clock::duration delay)
    : activity_(std::move(activity)),
      stream_(stream),
      is_terminal_(isatty(fileno(stream)) != 0),
      next_(Clock::now() + delay) {}

ProgressLine::~ProgressLine() {
  if (is_shown_ && is_terminal_) std::fputs("\r\033[K", stream_);
}

void ProgressLine::update(double done) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < next_) return;
  next_ = Clock::now() + (is_terminal_ ? 100ms : 5000ms);
  is_shown_ = true;
  const std::string line = fmt::format("{}: {:.0f}%", activity_, done * 100);
  std::fputs((is_terminal_ ? "\r" + line : line + "\n").c_str(), stream_);
  std::fflush(stream_);
}

}  // namespace tensorprobe
