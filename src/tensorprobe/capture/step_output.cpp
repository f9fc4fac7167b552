#include "tensorprobe/capture/step_output.h"

#include <fmt/chrono.h>

#include <cstdio>
#include <ctime>
#include <fstream>

#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// An error that recurs with changing details must not flood the job's output.
constexpr size_t kMostMessages = 20;

}  // namespace

void warn(std::string_view message) {
  const std::string line = fmt::format("tensorprobe: {}\n", message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

// After a failure the journal stays on disk as it is, and readers see an unfinished step.
template <typename Work>
void StepOutput::write(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    journal_.reset();
    report(fmt::format("{}; the rest of this step is not recorded", error.what()), {});
  }
}

void StepOutput::open(const Path& root, int64_t step, int64_t rank, Json::Object header) {
  gaps_.clear();
  folder_.clear();
  tensors_failed_ = false;
  write([&] {
    if (!claim_ || claim_->rank() != rank) {
      const FolderClaim& claim = claim_.emplace(root, rank, step);
      if (!claim.notice().empty()) warn(claim.notice());
    }
    folder_ = claim_->folder(step);
    tensors_.begin_step(folder_ / kTensorFolder);
    for (auto& [key, value] : header) {
      if (key == "dump_data_dir" && !value.is_null()) value = (folder_ / kTensorFolder).string();
    }
    journal_.emplace(folder_, std::move(header));
  });
}

void StepOutput::add_record(const Record& record, std::string_view frames) {
  write([&] {
    if (journal_) journal_->add_record(record, frames);
  });
}

std::string StepOutput::add_tensor(std::string_view name, const View& view,
                                   const Summary& summary) {
  if (tensors_failed_ || !journal_) return {};
  try {
    return tensors_.save(name, view, summary);
  } catch (const std::exception& error) {
    tensors_failed_ = true;
    add_gap(fmt::format("{}; no more tensors of this step are saved", error.what()));
    return {};
  }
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
  write([&] {
    if (journal_) journal_->publish(true);
  });
}

void StepOutput::close(bool finished) {
  write([&] {
    if (journal_) journal_->retire(finished);
  });
  journal_.reset();
}

void StepOutput::report(const std::string& message, std::string_view detail) {
  if (reported_.size() >= kMostMessages || !reported_.insert(message).second) return;
  warn(message);
  if (folder_.empty()) return;
  std::ofstream(folder_ / kErrorLogFile, std::ios::app) << fmt::format(
      "[{:%F %T %z}] [ERROR] {}\n{}", fmt::localtime(std::time(nullptr)), message, detail);
}

}  // namespace tensorprobe
