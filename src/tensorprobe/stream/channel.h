#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace tensorprobe {

// Takes batches to a checker. A method throws once the checker is gone.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  // Waits while the checker is far behind.
  virtual void send(std::string_view batch) = 0;
  // After the last batch. It waits for the checker, unless the batches outlast this process.
  virtual void finish() = 0;
  // How many of the batches have their results in the checker's tables.
  virtual int64_t confirmed() = 0;
  // In a forked child, which must then never destroy it.
  virtual void abandon() = 0;
};

}  // namespace tensorprobe
