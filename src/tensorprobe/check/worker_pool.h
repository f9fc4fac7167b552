#pragma once

// Calls are replayed in child processes, since a bad kernel may take its process down. A worker has
// a socket as descriptor 3, and answers each line of JSON with one. Before that it may send
// {"stage": ...} lines, which say what it was doing if it dies.

#include <chrono>
#include <functional>

#include "tensorprobe/base/json.h"

namespace tensorprobe {

class WorkerPool {
 public:
  // There is a worker for each greeting, which is the first line that it gets. It may answer
  // {"refusal": ...}, which is thrown.
  WorkerPool(std::vector<std::string> command, const std::vector<Json>& greetings,
             std::chrono::duration<double> time_limit);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  // What each worker answered to its greeting.
  const std::vector<Json>& welcomes() const { return welcomes_; }

  // Sends request(0) to request(count - 1), and calls take() with each answer, in that order. A
  // null request is answered with null. A worker that dies or hangs is replaced, and its answer is
  // {"death": cause, "stage": ...}.
  void run(size_t count, const std::function<Json(size_t)>& request,
           const std::function<void(size_t, const Json&)>& take);

 private:
  using Clock = std::chrono::steady_clock;

  struct Worker {
    Json greeting;
    int process = -1;
    Descriptor socket;
    std::string received;
    std::optional<size_t> task;
    std::string stage;
    Clock::time_point deadline;
  };

  void start(Worker& worker) const;
  Json await_welcome(Worker& worker) const;
  static std::string stop(Worker& worker);
  static std::optional<Json> receive(Worker& worker);
  std::optional<Json> look_at(Worker& worker, bool is_readable) const;

  std::vector<std::string> command_;
  Clock::duration time_limit_;
  std::vector<Worker> workers_;
  std::vector<Json> welcomes_;
};

}  // namespace tensorprobe
