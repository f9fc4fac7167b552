#pragma once

// While a step runs, its records are appended to a journal: one line each, of tab-separated JSON
// values. The JSON files are pieced together from those lines without parsing them.

#include <chrono>
#include <functional>
#include <unordered_set>

#include "tensorprobe/base/files.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

class JournalWriter {
 public:
  // `header` is the top of dump.json: all but the data, the gaps and whether the step finished.
  JournalWriter(const Path& folder, const Json& header);

  // `frames` is the JSON array of the record's stack. It is written once for each stack.
  void add_record(const Record& record, std::string_view frames);
  void add_gap(std::string_view message);

  // Writes dump.json, stack.json and construct.json, unless they are up to date.
  void publish(bool finished);

  // Publishes, and deletes the journal.
  void retire(bool finished);

 private:
  void write_line();

  OutputFile file_;
  std::string line_;
  std::unordered_set<int> written_stacks_;
  std::chrono::steady_clock::time_point flushed_at_;
  bool published_ = false;
};

// The whole lines of a journal. A torn last line is dropped.
class Journal {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Journal(const Path& path);

  // Whether the JSON files beside it hold all that it does.
  bool is_published() const { return published_; }

  void write_dump(const Sink& sink, bool finished) const;
  void write_stacks(const Sink& sink) const;
  void write_construct(const Sink& sink) const;

 private:
  struct Entry {
    std::string_view name;
    std::string_view parent;
    std::string_view stack;
    std::string_view record;
  };

  MappedFile file_;
  Json header_;
  std::vector<Entry> entries_;
  std::vector<std::pair<std::string_view, std::string_view>> stacks_;
  Json::Array gaps_;
  bool published_ = false;
};

}  // namespace tensorprobe
