#include "tensorprobe/check/worker_pool.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>

#include "tensorprobe/base/child_process.h"
#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

// A worker that has died is noticed when its answer is awaited.
void send_line(const Descriptor& socket, const Json& message) {
  const std::string line = compact_json(message) + "\n";
  for (size_t sent = 0; sent < line.size();) {
    const ssize_t count = send(socket.get(), line.data() + sent, line.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    sent += static_cast<size_t>(std::max<ssize_t>(count, 0));
  }
}

}  // namespace

WorkerPool::WorkerPool(std::vector<std::string> command, const std::vector<Json>& greetings,
                       std::chrono::duration<double> time_limit)
    : command_(std::move(command)),
      time_limit_(std::chrono::duration_cast<Clock::duration>(time_limit)),
      workers_(greetings.size()) {
  try {
    for (size_t at = 0; at < workers_.size(); ++at) {
      workers_[at].greeting = greetings[at];
      start(workers_[at]);
    }
    for (Worker& worker : workers_) welcomes_.push_back(await_welcome(worker));
  } catch (...) {
    for (Worker& worker : workers_) stop(worker);
    throw;
  }
}

WorkerPool::~WorkerPool() {
  for (Worker& worker : workers_) stop(worker);
}

void WorkerPool::start(Worker& worker) const {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot start a worker: {}", std::generic_category().message(errno));
  }
  worker.socket = Descriptor(ends[0]);
  worker.received.clear();
  worker.process = start_worker(command_, Descriptor(ends[1]));
  send_line(worker.socket, worker.greeting);
}

Json WorkerPool::await_welcome(Worker& worker) const {
  std::optional<Json> answer;
  while (!answer) answer = receive(worker);
  if (answer->is_null())
    fail("{}: the worker did not start: it {}", command_.front(), stop(worker));
  if (const std::string* refusal = (*answer)["refusal"].string()) throw Error(*refusal);
  return *answer;
}

// Returns how it ended.
std::string WorkerPool::stop(Worker& worker) {
  if (worker.process < 0) return {};
  int status = 0;
  kill(worker.process, SIGKILL);
  waitpid(std::exchange(worker.process, -1), &status, 0);
  return WIFSIGNALED(status) ? fmt::format("died of a signal ({})", strsignal(WTERMSIG(status)))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

// Reads once. Gives an answer if one is complete, and null at the end of the stream.
std::optional<Json> WorkerPool::receive(Worker& worker) {
  std::array<char, 1 << 16> buffer;
  const ssize_t count = recv(worker.socket.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno == EINTR) return std::nullopt;
  if (count <= 0) return Json();
  worker.received.append(buffer.data(), static_cast<size_t>(count));
  for (size_t end = worker.received.find('\n'); end != std::string::npos;
       end = worker.received.find('\n')) {
    Json line = parse_json(std::string_view(worker.received).substr(0, end), "a worker's answer");
    worker.received.erase(0, end + 1);
    if (line["stage"].is_null()) return line;
    worker.stage = line["stage"].text();
  }
  return std::nullopt;
}

std::optional<Json> WorkerPool::look_at(Worker& worker, bool is_readable) const {
  std::optional<Json> answer = is_readable ? receive(worker) : std::nullopt;
  const bool is_late = !answer && Clock::now() > worker.deadline;
  if (is_late || (answer && answer->is_null())) {
    const std::string end = stop(worker);
    const double seconds = std::chrono::duration<double>(time_limit_).count();
    answer = Json::Object{
        {"death", is_late ? fmt::format("did not return within {:g} s", seconds) : end},
        {"stage", worker.stage}};
  }
  // After an error on an accelerator, nothing more can run in that process.
  if (answer && (worker.process < 0 || (*answer)["retires"].is_true())) {
    stop(worker);
    start(worker);
    await_welcome(worker);
  }
  return answer;
}

void WorkerPool::run(size_t count, const std::function<Json(size_t)>& request,
                     const std::function<void(size_t, const Json&)>& take) {
  std::map<size_t, Json> answers;
  std::vector<pollfd> watched(workers_.size());
  size_t next = 0;
  const auto employ = [&](Worker& worker) {
    for (; !worker.task && next < count; ++next) {
      const Json message = request(next);
      if (message.is_null()) {
        answers.emplace(next, message);
        continue;
      }
      worker.task = next;
      worker.stage.clear();
      worker.deadline = Clock::now() + time_limit_;
      send_line(worker.socket, message);
    }
  };
  for (size_t taken = 0; taken < count;) {
    for (size_t at = 0; at < workers_.size(); ++at) {
      employ(workers_[at]);
      watched[at] = {workers_[at].task ? workers_[at].socket.get() : -1, POLLIN, 0};
    }
    for (; answers.contains(taken); ++taken) take(taken, answers.extract(taken).mapped());
    if (taken == count) break;
    poll(watched.data(), watched.size(), 100);
    for (size_t at = 0; at < workers_.size(); ++at) {
      Worker& worker = workers_[at];
      std::optional<Json> answer =
          worker.task ? look_at(worker, watched[at].revents != 0) : std::nullopt;
      if (answer) answers.emplace(*std::exchange(worker.task, std::nullopt), std::move(*answer));
    }
  }
}

}  // namespace tensorprobe
