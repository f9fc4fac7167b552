#pragma once

#include <deque>
#include <unordered_set>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/ticker.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// A draft stands until a later line has the same name: a collective that is under way, for one.
enum class Finality : uint8_t { kFinal, kDraft };

// Writes the lines that journal.h reads.
//
// Records are encoded in batches, since the job's own operators evict the encoder from every cache
// between any two of them. A thread writes what has gathered ten times a second, so that it
// outlives a process that hangs and is then killed. A shared mapping would need no thread, but a
// full disk would then be a SIGBUS.
class JournalWriter {
 public:
  // Leaves alone one that a forked child has inherited.
  struct Deleter {
    void operator()(JournalWriter* writer) const;
  };

  // `header` is the top of dump.json: all but the data, the gaps and whether the step finished.
  JournalWriter(const Path& folder, const Json& header);

  // A final record must not change any more, and loses its values once it is written. `frames` is
  // the JSON array of its stack, and must outlive the writer.
  void add_record(std::shared_ptr<Record> record, std::string_view frames, Finality finality);
  // After a failure this may be tried: it first writes what is still held.
  void add_gap(std::string_view message);
  void add_catch(const Json& entry);
  void flush();

  // Writes the JSON files, unless they are up to date.
  void publish(bool finished);

  // Publishes, and deletes the journal.
  void retire(bool finished);

  // In bytes, with all that has been added. The JSON files take about as much again.
  uint64_t size();

 private:
  struct Held {
    std::shared_ptr<Record> record;
    std::string_view frames;
    Finality finality;
  };

  void add_note(const char* tag, const Json& note);
  void write_held();
  void write_record(const Held& held);

  int process_;
  bool keeps_names_only_;
  bool published_ = false;

  std::mutex mutex_;  // Guards the members below.
  OutputFile file_;
  std::deque<Held> held_;
  std::string line_;
  std::unordered_set<int> written_stacks_;
  Ticker ticker_;
};

}  // namespace tensorprobe
