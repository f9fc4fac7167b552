#pragma once

#include <unordered_set>

#include "tensorprobe/base/prompt_file.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// A draft stands until a later line has the same name: a collective that is under way, for one.
enum class Finality : uint8_t { kFinal, kDraft };

// Writes the lines that journal.h reads.
class JournalWriter {
 public:
  // `header` is the top of dump.json: all but the data, the gaps and whether the step finished.
  JournalWriter(const Path& folder, const Json& header);

  // `frames` is the JSON array of the record's stack. It is written once for each stack.
  void add_record(const Record& record, std::string_view frames, Finality finality);
  void add_gap(std::string_view message);

  // Writes the JSON files, unless they are up to date.
  void publish(bool finished);

  // Publishes, and deletes the journal.
  void retire(bool finished);

  // In bytes. The JSON files take about as much again.
  uint64_t size() const { return file_.size(); }

 private:
  void write_line();

  PromptFile file_;
  bool keeps_names_only_;
  std::string line_;
  std::unordered_set<int> written_stacks_;
  bool published_ = false;
};

}  // namespace tensorprobe
