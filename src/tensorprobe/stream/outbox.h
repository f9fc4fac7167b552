#pragma once

#include <chrono>
#include <deque>
#include <unordered_set>

#include "tensorprobe/stream/batch.h"
#include "tensorprobe/stream/channel.h"
#include "tensorprobe/stream/connection.h"

namespace tensorprobe {

// Sends a job's calls to an online checker. Only the constructor throws. Once the checker is lost,
// calls are counted instead, and a later step tries to reach it again.
class Outbox {
 public:
  using Complaint = std::function<void(const std::string&)>;

  Outbox(Endpoint endpoint, Complaint complain);

  void begin_step(int64_t step, int64_t rank, Json settings);
  void add_tensor(const View& view, const Summary& summary);
  void add_record(const Record& record, const SourceLine& source);
  // Sends what has gathered.
  void flush();
  void end_step();
  // Says how many calls were not checked, if any.
  void close(bool finished);
  // In a forked child.
  void abandon();

 private:
  using Clock = std::chrono::steady_clock;

  void connect();
  void send();
  void count_confirmed();
  void lose(const std::string& cause);

  Endpoint endpoint_;
  Complaint complain_;
  TlsContext tls_;
  Address address_;
  std::unique_ptr<Channel> channel_;
  Clock::time_point next_attempt_;
  std::string loss_;

  BatchHead head_;
  BatchBuilder batch_;
  Clock::time_point last_sent_;
  std::unordered_set<std::string> keys_;  // Of this step's tensors.

  int64_t records_ = 0;
  int64_t unsent_ = 0;
  int64_t confirmed_ = 0;
  int64_t gathered_ = 0;
  int64_t confirmed_batches_ = 0;
  std::deque<int64_t> unconfirmed_;  // The records of each later batch.
};

}  // namespace tensorprobe
