#pragma once

#include <optional>
#include <set>

#include "tensorprobe/capture/config.h"
#include "tensorprobe/recording/folder_claim.h"
#include "tensorprobe/recording/journal.h"
#include "tensorprobe/recording/tensor_store.h"

namespace tensorprobe {

void warn(std::string_view message);

// Puts the current step on disk. No method throws: a failure is reported once, the recording notes
// what it lacks, and the job goes on.
class StepOutput {
 public:
  void open(const Path& root, int64_t step, int64_t rank, Json::Object header);
  bool is_open() const { return journal_.has_value(); }

  void add_record(const Record& record, std::string_view frames);

  // Returns the file's name, or nothing if it could not be written.
  std::string add_tensor(std::string_view name, const View& view, const Summary& summary);

  // `detail` goes to the error log only.
  void add_gap(const std::string& message, std::string_view detail = {});

  void publish();
  void close(bool finished);

 private:
  template <typename Work>
  void write(Work work);
  void report(const std::string& message, std::string_view detail);

  std::optional<FolderClaim> claim_;
  Path folder_;
  std::optional<JournalWriter> journal_;
  TensorStore tensors_;
  bool tensors_failed_ = false;
  std::set<std::string> gaps_;
  std::set<std::string> reported_;
};

}  // namespace tensorprobe
