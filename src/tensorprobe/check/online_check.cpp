#include "tensorprobe/check/online_check.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <deque>
#include <set>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/stream/batch.h"
#include "tensorprobe/stream/listener.h"
#include "tensorprobe/stream/mailbox.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kDoneFile = "done";

// While it lives, the first SIGINT or SIGTERM only asks for an early answer.
class StopRequest {
 public:
  StopRequest() {
    is_made_ = false;
    struct sigaction action {};
    action.sa_handler = [](int /*number*/) { is_made_ = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (auto& [number, before] : signals_) sigaction(number, &action, &before);
  }
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest() {
    for (const auto& [number, before] : signals_) sigaction(number, &before, nullptr);
  }

  static bool is_made() { return is_made_; }

 private:
  static inline std::atomic<bool> is_made_;
  std::array<std::pair<int, struct sigaction>, 2> signals_{{{SIGINT, {}}, {SIGTERM, {}}}};
};

// One job's batches. A step's records and tensors are kept to its end, for its backward pass.
class Stream {
 public:
  Stream(const Path& folder, Checker& checker, const OnlineHooks& hooks)
      : folder_(folder), checker_(checker), hooks_(hooks), sender_(folder / kSenderFile) {
    // An earlier checker may have died in the middle of a step.
    progress_.taken = progress_.confirmed = read_progress(folder).confirmed;
  }

  // Returns whether there was anything to do.
  bool advance() {
    if (has_ended_) return false;
    const bool is_silent = sender_.has_stopped();
    const std::vector<int64_t> numbers = batch_numbers(folder_);
    const auto next = std::ranges::lower_bound(numbers, progress_.taken);
    if (next == numbers.end() && !is_silent) return false;
    if (next == numbers.end()) {
      end({.ends_stream = true, .problem = folder_.string() + ": the job stopped without a word"});
    } else if (*next == progress_.taken || !path_exists(batch_path(folder_, progress_.taken))) {
      take(*next);
    }
    return true;
  }

  // The step stays unconfirmed, for a later checker.
  void keep_rows() {
    for (const CheckedCall& row : std::exchange(rows_, {})) checker_.keep(row);
  }

  bool has_ended() const { return has_ended_; }
  std::optional<int64_t> rank() const { return rank_; }

 private:
  struct Forward {
    const Record* record;
    size_t row;
  };

  void take(int64_t number) {
    std::vector<std::string>& problems = checker_.tally().problems;
    if (number != progress_.taken)
      problems.push_back(batch_path(folder_, progress_.taken).string() + ": it is missing");
    progress_.taken = number + 1;
    const Path file = batch_path(folder_, number);
    Batch batch;
    try {
      batch = read_batch(file);
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
    if (!rank_ && !batch.head.settings.is_null()) rank_ = batch.head.rank;
    for (const auto& [key, extent] : batch.tensors) {
      places_[key] = Json::Object{
          {"file", encoded_path(file)}, {"position", extent.position}, {"size", extent.size}};
    }
    check(batch);
    if (batch.head.ends_step) return end(batch.head);
    write_progress(folder_, progress_);
  }

  void check(Batch& batch) {
    const auto locate = [this](const TensorInfo& tensor) {
      const auto place = places_.find(stream_key(tensor));
      return place == places_.end() ? Json() : place->second;
    };
    std::vector<CheckTask> tasks;
    std::deque<size_t> rows;
    for (auto& [sent, source] : batch.records) {
      const Record& record = records_.emplace_back(std::move(sent));
      if (record.is_gradient && checker_.options().checks_overflow) continue;
      CheckTask task{row_for(record, batch.head.step, batch.head.rank, source),
                     {&record, nullptr, true, &batch.head.settings, locate},
                     !record.is_gradient};
      size_t row = rows_.size();
      if (!record.is_gradient) {
        forwards_[record.name] = {&record, row};
      } else {
        const auto forward = forwards_.find(record.forward);
        task.call.backward = &record;
        task.call.forward = forward == forwards_.end() ? nullptr : forward->second.record;
        if (forward != forwards_.end()) {
          task.row.source = rows_[forward->second.row].source;
          if (rows_[forward->second.row].name == task.row.name) row = forward->second.row;
        }
      }
      if (row == rows_.size()) rows_.push_back(task.row);
      rows.push_back(row);
      tasks.push_back(std::move(task));
    }
    checker_.check(tasks, [&](const CheckedCall& checked) {
      merge(checked, rows_[rows.front()]);
      rows.pop_front();
    });
  }

  void merge(const CheckedCall& checked, CheckedCall& row) const {
    const bool had_failed = row.outcome.forward && is_failure(row.outcome.forward->result);
    if (checked.outcome.forward) row.outcome.forward = checked.outcome.forward;
    if (checked.outcome.backward) row.outcome.backward = checked.outcome.backward;
    if (!had_failed && is_failure(row.decisive().result)) hooks_.on_failure(row);
  }

  void end(const BatchHead& head) {
    keep_rows();
    forwards_.clear();
    records_.clear();
    places_.clear();
    const int64_t first = std::exchange(progress_.confirmed, progress_.taken);
    write_progress(folder_, progress_);
    std::error_code ignored;
    for (const int64_t number : batch_numbers(folder_)) {
      if (first <= number && number < progress_.taken)
        fs::remove(batch_path(folder_, number), ignored);
    }
    if (!head.problem.empty()) checker_.tally().problems.push_back(head.problem);
    has_ended_ = head.ends_stream;
    if (has_ended_) write_file(folder_ / kDoneFile, "");
  }

  Path folder_;
  Checker& checker_;
  const OnlineHooks& hooks_;
  HeartbeatWatch sender_;
  Progress progress_;
  std::optional<int64_t> rank_;
  bool has_ended_ = false;

  std::deque<Record> records_;
  std::vector<CheckedCall> rows_;
  std::unordered_map<std::string, Forward> forwards_;
  std::unordered_map<std::string, Json> places_;
};

bool are_all_done(const std::map<Path, Stream>& streams, const IndexSet& awaited) {
  std::set<int64_t> ranks;
  for (const auto& [folder, stream] : streams) {
    if (!stream.has_ended()) return false;
    if (stream.rank()) ranks.insert(*stream.rank());
  }
  return !streams.empty() && std::ranges::all_of(awaited.ranges, [&](const auto& range) {
    return std::distance(ranks.lower_bound(range.first), ranks.upper_bound(range.second)) >
           range.second - range.first;
  });
}

void read_mailbox(const Path& mailbox, Checker& checker, const OnlineHooks& hooks) {
  std::map<Path, Stream> streams;
  while (!StopRequest::is_made()) {
    for (const auto& entry : fs::directory_iterator(mailbox)) {
      const Path& folder = entry.path();
      if (folder.filename().string().starts_with(kStreamPrefix) &&
          !path_exists(folder / kDoneFile)) {
        streams.try_emplace(folder, folder, checker, hooks);
      }
    }
    if (are_all_done(streams, checker.options().ranks)) return;
    bool has_worked = false;
    for (auto& [folder, stream] : streams) has_worked = stream.advance() || has_worked;
    if (!has_worked) std::this_thread::sleep_for(50ms);
  }
  for (auto& [folder, stream] : streams) stream.keep_rows();
  checker.tally().problems.emplace_back("the checker was stopped before all jobs had ended");
}

// Holds what a listener has received.
class Spool {
 public:
  explicit Spool(const Path& parent) : path_(parent / (".incoming-" + nanoseconds_for_names())) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace

void check_online(Checker& checker, const OnlineHooks& hooks) {
  const Endpoint& endpoint = checker.options().endpoint;
  for (const std::string& name : checker.unknown_names()) {
    checker.tally().notes.push_back(
        fmt::format(R"(The list of operators has "{}", which PyTorch does not know.)", name));
  }
  const Spool spool(checker.options().output);
  const Path& mailbox = endpoint.shared_folder.empty() ? spool.path() : endpoint.shared_folder;
  make_folders(mailbox);
  const Heartbeat heartbeat(mailbox / kCheckerFile);
  std::optional<Listener> listener;
  if (endpoint.shared_folder.empty()) listener.emplace(endpoint, mailbox);
  checker.open_tables();
  const StopRequest stop;
  hooks.on_ready(listener ? listener->address() : mailbox.string());
  read_mailbox(mailbox, checker, hooks);
}

}  // namespace tensorprobe
