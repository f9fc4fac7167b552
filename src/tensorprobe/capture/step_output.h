#pragma once

#include <optional>
#include <set>

#include "tensorprobe/base/warning.h"
#include "tensorprobe/recording/folder_claim.h"
#include "tensorprobe/recording/journal_writer.h"
#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/recording/tensor_store.h"
#include "tensorprobe/recording/trace.h"
#include "tensorprobe/stream/outbox.h"

namespace tensorprobe {

// Puts the current step on disk. No method throws: a failure is reported once, the recording notes
// what it lacks, and the job goes on.
class StepOutput {
 public:
  // From now on tensors go to this checker, with their records, and not to the disk. This throws.
  void send_to(const Endpoint& checker);
  Outbox* outbox() { return outbox_.get(); }

  // `budget` is for all that this process writes, in bytes. Once it is spent, no step opens.
  void open(const Path& root, int64_t step, int64_t rank, Json::Object header,
            std::optional<uint64_t> budget);
  bool is_open() const { return journal_ != nullptr; }
  const Path& folder() const { return folder_; }
  int64_t record_count() const { return record_count_; }

  // Returns the number by which records refer to the stack, in this step and later ones.
  int add_stack(const Frames& frames);
  SourceLine source_of(int stack) const;

  void add_record(std::shared_ptr<Record> record, Finality finality);

  // Returns the file's name, or nothing if it could not be written.
  std::string add_tensor(std::string_view name, const View& view, const Summary& summary);

  // Until then, another thread may be reading the tensors of the records that were added.
  void write_records();

  // Notes what a live check has found.
  void add_catch(const Json& entry);

  // `detail` goes to the error log only.
  void add_gap(const std::string& message, std::string_view detail = {});

  // Prints and logs a message, once, without marking the recording as incomplete.
  void report(const std::string& message, std::string_view detail = {});

  void publish();
  void close(bool finished);

  // In a forked child: lets go of the parent's files without touching them.
  void abandon();

 private:
  template <typename Work>
  void write(Work work);
  uint64_t bytes_used() const;

  std::deque<FolderClaim> claims_;
  Path folder_;
  std::deque<std::string> stacks_;  // As JSON.
  std::unique_ptr<JournalWriter, JournalWriter::Deleter> journal_;
  int64_t record_count_ = 0;
  TensorStore tensors_;
  bool tensors_failed_ = false;
  std::unique_ptr<Outbox> outbox_;

  uint64_t budget_ = UINT64_MAX;
  uint64_t exhausted_budget_ = 0;
  uint64_t bytes_of_earlier_steps_ = 0;
  Descriptor reserve_;  // Disk space that is given up when the disk is full, to say so.

  std::set<std::string> gaps_;
  std::set<std::string> reported_;
};

}  // namespace tensorprobe
