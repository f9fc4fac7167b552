#include "tensorprobe/stream/mailbox.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/number.h"

namespace tensorprobe {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kMostUntakenBytes = uint64_t{1} << 30;
constexpr std::string_view kBatchSuffix = ".calls";
constexpr std::string_view kProgressFile = "progress";

Path new_stream(const Path& mailbox) {
  Path stream = mailbox / fmt::format("{}{}-{:08x}", kStreamPrefix, nanoseconds_for_names(),
                                      std::random_device()());
  make_folders(stream);
  // The checker may be another user of the group, and writes and deletes here.
  std::error_code refused;
  permissions(stream, std::filesystem::perms::group_all, std::filesystem::perm_options::add,
              refused);
  return stream;
}

void beat(const Path& file) {
  try {
    write_file(file, nanoseconds_for_names());
  } catch (const Error&) {
    return;  // The other side notices the silence.
  }
}

}  // namespace

Path batch_path(const Path& stream, int64_t number) {
  return stream / fmt::format("{}{}", number, kBatchSuffix);
}

std::vector<int64_t> batch_numbers(const Path& stream) {
  std::vector<int64_t> numbers;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(stream, missing)) {
    const std::optional<int64_t> number = parse_index(entry.path().stem().string());
    if (number && entry.path().extension() == kBatchSuffix) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

void write_progress(const Path& stream, const Progress& progress) {
  write_file(stream / kProgressFile, fmt::format("{} {}\n", progress.taken, progress.confirmed));
}

Progress read_progress(const Path& stream) {
  Progress progress;
  std::ifstream(stream / kProgressFile) >> progress.taken >> progress.confirmed;
  return progress;
}

Heartbeat::Heartbeat(const Path& file) : ticker_(1s, [file] { beat(file); }) {}

bool HeartbeatWatch::has_stopped() {
  std::string seen;
  std::ifstream(file_) >> seen;
  const auto now = std::chrono::steady_clock::now();
  if (seen != last_) changed_ = now;
  last_ = seen;
  return now - changed_ > kPatience;
}

FolderChannel::FolderChannel(const Path& mailbox, std::function<void()> while_waiting)
    : mailbox_(mailbox),
      stream_(new_stream(mailbox)),
      while_waiting_(std::move(while_waiting)),
      heartbeat_(stream_ / kSenderFile) {}

void FolderChannel::wait_for_room() {
  HeartbeatWatch checker(mailbox_ / kCheckerFile);
  while (untaken_bytes_ > kMostUntakenBytes) {
    const int64_t taken = read_progress(stream_).taken;
    for (; !untaken_.empty() && sent_ - std::ssize(untaken_) < taken; untaken_.pop_front()) {
      untaken_bytes_ -= untaken_.front();
    }
    if (untaken_bytes_ <= kMostUntakenBytes) return;
    if (checker.has_stopped()) fail("no checker is reading the folder");
    if (while_waiting_) while_waiting_();
    std::this_thread::sleep_for(100ms);
  }
}

void FolderChannel::send(std::string_view batch) {
  wait_for_room();
  write_file(batch_path(stream_, sent_), batch);
  ++sent_;
  untaken_.push_back(batch.size());
  untaken_bytes_ += batch.size();
}

}  // namespace tensorprobe
