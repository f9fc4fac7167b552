#include "tensorprobe/stream/outbox.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/stream/mailbox.h"
#include "tensorprobe/stream/socket_channel.h"

namespace tensorprobe {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBatchBytes = size_t{1} << 23;
// An attempt to reach the checker may take long. Attempts get at most this part of the job's time.
constexpr int kTimeOverAttempts = 20;

}  // namespace

Outbox::Outbox(Endpoint endpoint, Complaint complain)
    : endpoint_(std::move(endpoint)), complain_(std::move(complain)) {
  if (!endpoint_.shared_folder.empty()) {
    make_folders(endpoint_.shared_folder);
    return;
  }
  tls_ = load_tls(endpoint_.tls_folder, TlsRole::kClient);
  address_ = resolve(endpoint_);
}

void Outbox::connect() {
  const Clock::time_point start = Clock::now();
  if (start < next_attempt_) return complain_(loss_);
  try {
    if (endpoint_.shared_folder.empty()) {
      channel_ = std::make_unique<SocketChannel>(address_, tls_);
    } else {
      channel_ = std::make_unique<FolderChannel>(endpoint_.shared_folder);
    }
  } catch (const std::exception& error) {
    next_attempt_ = start + kTimeOverAttempts * (Clock::now() - start);
    lose(error.what());
  }
}

void Outbox::lose(const std::string& cause) {
  if (channel_) count_confirmed();
  // A folder is always there to be written, and must not be filled while nobody reads it.
  if (channel_ && !endpoint_.shared_folder.empty()) next_attempt_ = Clock::time_point::max();
  channel_.reset();
  unconfirmed_.clear();
  confirmed_batches_ = 0;
  unsent_ += std::exchange(gathered_, 0);
  batch_ = {};
  loss_ = fmt::format("the checker at {} is out of reach: {}; the job goes on, unchecked",
                      endpoint_.text(), cause);
  complain_(loss_);
}

void Outbox::begin_step(int64_t step, int64_t rank, Json settings) {
  head_ = {step, rank, std::move(settings)};
  keys_.clear();
  last_sent_ = Clock::now();
  if (!channel_) connect();
}

void Outbox::add_tensor(const View& view, const Summary& summary) {
  if (!channel_) return;
  try {
    const auto [key, is_new] = keys_.insert(stream_key(view, summary));
    if (is_new) batch_.add_tensor(*key, view);
  } catch (const std::exception& error) {
    return lose(error.what());
  }
  if (batch_.size() >= kBatchBytes) send();
}

void Outbox::add_record(const Record& record, const SourceLine& source) {
  if (record.kind != RecordKind::kCall) return;
  ++records_;
  ++(channel_ ? gathered_ : unsent_);
  if (!channel_) return;
  batch_.add_record(record, source);
  if (batch_.size() >= kBatchBytes || Clock::now() - last_sent_ > 1s) send();
}

void Outbox::flush() {
  if (batch_.size() > 0) send();
}

void Outbox::send() {
  if (!channel_) return;
  try {
    channel_->send(batch_.take(head_));
    unconfirmed_.push_back(std::exchange(gathered_, 0));
    if (head_.ends_stream) channel_->finish();
    if (head_.ends_step) count_confirmed();
  } catch (const std::exception& error) {
    lose(error.what());
  }
  last_sent_ = Clock::now();
}

void Outbox::count_confirmed() {
  const int64_t batches = channel_->confirmed();
  for (; confirmed_batches_ < batches && !unconfirmed_.empty(); ++confirmed_batches_) {
    confirmed_ += unconfirmed_.front();
    unconfirmed_.pop_front();
  }
}

void Outbox::end_step() {
  head_.ends_step = true;
  send();
}

void Outbox::close(bool finished) {
  head_.ends_step = head_.ends_stream = true;
  if (unsent_ > 0)
    head_.problem = fmt::format("rank {} could not send {} records", head_.rank, unsent_);
  if (!finished) head_.problem = fmt::format("rank {} ended with an error", head_.rank);
  send();
  const int64_t waiting = endpoint_.shared_folder.empty() ? 0 : records_ - confirmed_ - unsent_;
  if (waiting > 0) {
    warn(fmt::format("{} of {} records wait in {} for the checker", waiting, records_,
                     endpoint_.text()));
  }
  if (const int64_t lost = records_ - confirmed_ - waiting; lost > 0) {
    warn(fmt::format("{} of {} records were not checked by the checker at {}", lost, records_,
                     endpoint_.text()));
  }
  channel_.reset();
  records_ = unsent_ = confirmed_ = 0;
}

void Outbox::abandon() {
  if (Channel* channel = channel_.release()) channel->abandon();
  batch_ = {};
  unconfirmed_.clear();
  records_ = unsent_ = confirmed_ = gathered_ = confirmed_batches_ = 0;
}

}  // namespace tensorprobe
