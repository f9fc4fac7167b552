#include "tensorprobe/capture/step_output.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// An error that recurs with changing details must not flood the job's output.
constexpr size_t kMostMessages = 20;
// A job may move to a new folder in every step, and each claim holds a descriptor.
constexpr size_t kMostClaims = 64;
// Enough for the journal's buffer and the error log.
constexpr uint64_t kReserveBytes = uint64_t{1} << 17;
// Of the budget, for a step's folders and the ends of its files' last blocks.
constexpr uint64_t kStepOverhead = uint64_t{1} << 15;

// The same failure names another file in each step.
std::string without_path(const std::string& message) {
  return message.starts_with('/') ? message.substr(message.rfind(": ") + 1) : message;
}

}  // namespace

// After a failure the journal stays on disk, and readers see an unfinished step.
template <typename Work>
void StepOutput::write(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    reserve_ = {};
    const std::string message =
        fmt::format("{}; the rest of this step is not recorded", error.what());
    report(message, {});
    if (!journal_) return;
    bytes_of_earlier_steps_ += journal_->size();
    try {
      journal_->add_gap(message);
      journal_.reset();
    } catch (const std::exception&) {
      journal_.reset();
    }
  }
}

void StepOutput::send_to(const Endpoint& checker) {
  outbox_ =
      std::make_unique<Outbox>(checker, [this](const std::string& message) { add_gap(message); });
}

void StepOutput::open(const Path& root, int64_t step, int64_t rank, Json::Object header,
                      std::optional<uint64_t> budget) {
  budget_ = budget.value_or(UINT64_MAX);
  if (budget_ <= exhausted_budget_) return;
  gaps_.clear();
  folder_.clear();
  record_count_ = 0;
  tensors_failed_ = false;
  write([&] {
    auto claim = std::ranges::find_if(claims_, [&](const FolderClaim& held) {
      return held.rank() == rank && held.root() == root;
    });
    // A step that is recorded for the second time begins another run, and the first is set aside.
    if (claim != claims_.end() && path_exists(claim->folder(step) / kDumpFile)) {
      claims_.erase(claim);
      claim = claims_.end();
    }
    if (claim == claims_.end()) {
      if (claims_.size() == kMostClaims) claims_.pop_front();
      claim = claims_.emplace(claims_.end(), root, rank, step);
      if (!claim->notice().empty()) warn(claim->notice());
    }
    folder_ = claim->folder(step);
    if (!reserve_) reserve_ = reserve_space(root, kReserveBytes);
    bytes_of_earlier_steps_ += kStepOverhead;
    tensors_.begin_step(folder_ / kTensorFolder, Json(header)["framework"].text() != "pytorch");
    for (auto& [key, value] : header) {
      if (key == "dump_data_dir" && !value.is_null()) value = (folder_ / kTensorFolder).string();
    }
    journal_.reset(new JournalWriter(folder_, std::move(header)));
  });
}

int StepOutput::add_stack(const Frames& frames) {
  stacks_.push_back(compact_json(Json::Array(frames.begin(), frames.end())));
  return static_cast<int>(stacks_.size()) - 1;
}

SourceLine StepOutput::source_of(int stack) const {
  if (stack < 0) return {};
  const Json stored =
      parse_json(fmt::format(R"({{"frames":{}}})", stacks_[static_cast<size_t>(stack)]), "a stack");
  Frames frames;
  for (const Json& frame : stored["frames"].items()) frames.push_back(frame.text());
  return source_line(frames);
}

// The journal counts twice: it is still there when the JSON files are written.
uint64_t StepOutput::bytes_used() const {
  if (budget_ == UINT64_MAX) return 0;  // Counting would spoil the batches.
  return bytes_of_earlier_steps_ + tensors_.bytes_written() + 2 * journal_->size();
}

void StepOutput::add_record(std::shared_ptr<Record> record, Finality finality) {
  if (!journal_) return;
  if (bytes_used() > budget_) {
    exhausted_budget_ = budget_;
    add_gap("disk_budget is spent; the rest of this step and all later steps are not recorded");
    return close(true);
  }
  ++record_count_;
  if (outbox_ && finality == Finality::kFinal)
    outbox_->add_record(*record, source_of(record->stack));
  const std::string_view frames =
      record->stack < 0 ? std::string_view() : stacks_[static_cast<size_t>(record->stack)];
  write([&] { journal_->add_record(std::move(record), frames, finality); });
}

std::string StepOutput::add_tensor(std::string_view name, const View& view,
                                   const Summary& summary) {
  if (tensors_failed_ || !journal_) return {};
  if (outbox_) {
    outbox_->add_tensor(view, summary);
    return {};
  }
  // The last fifth is for records, which say far more for their size.
  const uint64_t limit = budget_ - budget_ / 5;
  try {
    std::string file = tensors_.save(name, view, summary, limit - std::min(limit, bytes_used()));
    if (file.empty()) add_gap("disk_budget is nearly spent; tensors that do not fit are not saved");
    return file;
  } catch (const std::exception& error) {
    tensors_failed_ = true;
    reserve_ = {};
    add_gap(fmt::format("{}; no more tensors of this step are saved", error.what()));
    return {};
  }
}

void StepOutput::write_records() {
  write([&] {
    if (journal_) journal_->flush();
  });
}

void StepOutput::add_catch(const Json& entry) {
  write([&] {
    if (journal_) journal_->add_catch(entry);
  });
}

void StepOutput::add_gap(const std::string& message, std::string_view detail) {
  report(message, detail);
  write([&] {
    if (journal_ && gaps_.size() < kMostMessages && gaps_.insert(message).second) {
      journal_->add_gap(message);
    }
  });
}

void StepOutput::publish() {
  if (outbox_) outbox_->flush();
  write([&] {
    if (journal_) journal_->publish(true);
  });
}

void StepOutput::close(bool finished) {
  write([&] {
    if (!journal_) return;
    journal_->retire(finished);
    // The files repeat each name three times, and the journal only once.
    bytes_of_earlier_steps_ += journal_->size() + journal_->size() / 8;
  });
  journal_.reset();
}

void StepOutput::abandon() {
  if (outbox_) outbox_->abandon();
  journal_.reset();
  claims_.clear();
  reserve_ = {};
  folder_.clear();
}

void StepOutput::report(const std::string& message, std::string_view detail) {
  if (reported_.size() >= kMostMessages || !reported_.insert(without_path(message)).second) return;
  warn(message);
  if (folder_.empty()) return;
  std::ofstream(folder_ / kErrorLogFile, std::ios::app) << fmt::format(
      "[{:%F %T %z}] [ERROR] {}\n{}", fmt::localtime(std::time(nullptr)), message, detail);
}

}  // namespace tensorprobe
