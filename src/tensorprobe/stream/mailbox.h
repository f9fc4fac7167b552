#pragma once

// A folder through which batches reach a checker. Each stream has a folder in it:
//
//   checker               a heartbeat
//   <stream>/sender       a heartbeat
//   <stream>/<n>.calls    batch n, until its step has been checked
//   <stream>/progress     how many batches the checker has taken, and how many it has confirmed

#include <chrono>
#include <deque>
#include <optional>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/ticker.h"
#include "tensorprobe/stream/channel.h"

namespace tensorprobe {

inline constexpr std::string_view kCheckerFile = "checker";
inline constexpr std::string_view kSenderFile = "sender";
inline constexpr std::string_view kStreamPrefix = "stream-";
// After so long a silence, the other side counts as gone.
inline constexpr std::chrono::seconds kPatience{30};

Path batch_path(const Path& stream, int64_t number);
// The numbers of the batches that are there, in order.
std::vector<int64_t> batch_numbers(const Path& stream);

struct Progress {
  int64_t taken = 0;
  int64_t confirmed = 0;
};
void write_progress(const Path& stream, const Progress& progress);
Progress read_progress(const Path& stream);

// Changes a file every second. Clocks and locks cannot be trusted across machines.
class Heartbeat {
 public:
  explicit Heartbeat(const Path& file);

 private:
  Ticker ticker_;
};

class HeartbeatWatch {
 public:
  explicit HeartbeatWatch(Path file) : file_(std::move(file)) {}
  bool has_stopped();

 private:
  Path file_;
  std::string last_;
  std::chrono::steady_clock::time_point changed_ = std::chrono::steady_clock::now();
};

class FolderChannel final : public Channel {
 public:
  // `while_waiting` is called several times a second while send() waits.
  explicit FolderChannel(const Path& mailbox, std::function<void()> while_waiting = nullptr);

  void send(std::string_view batch) override;
  void finish() override {}
  int64_t confirmed() override { return read_progress(stream_).confirmed; }
  void abandon() override {}

  int64_t sent() const { return sent_; }

 private:
  void wait_for_room();

  Path mailbox_;
  Path stream_;
  std::function<void()> while_waiting_;
  Heartbeat heartbeat_;
  int64_t sent_ = 0;
  std::deque<uint64_t> untaken_;  // The sizes of the last batches.
  uint64_t untaken_bytes_ = 0;
};

}  // namespace tensorprobe
