#pragma once

// Checks the calls of a recording on disk.

#include <set>

#include "tensorprobe/check/checker.h"

namespace tensorprobe {

// In the order of the run. They point into the trace.
std::vector<CheckTask> tasks_of(const Trace& trace, const Location& location);

// Tells the options what kind of recording it is.
void adapt_to(const Trace& trace, CheckOptions& options);
// The same, by the first of its files that can be read.
void adapt_to(const Layout& layout, CheckOptions& options);

// A list may also name an operator that only the recording knows, such as a custom one.
using RecordedNames = std::set<std::string, std::less<>>;
RecordedNames names_until_found(std::span<const Location> locations,
                                const std::vector<std::string>& wanted);
void require_names(const std::vector<std::string>& wanted, const RecordedNames& recorded);

// What one step of one rank adds to the answer, apart from its calls.
struct RankRemarks {
  std::string error;  // Why it cannot be read.
  std::vector<std::string> problems;
  int64_t world_size = 0;
  bool has_updates = false;
};

struct RankCalls {
  RankCalls(const Location& location, const CheckOptions& options);
  RankCalls(const RankCalls&) = delete;
  RankCalls& operator=(const RankCalls&) = delete;

  Trace trace;
  RankRemarks remarks;
  std::vector<CheckTask> tasks;
};

// Makes a tally's problems and notes of them.
class DumpRemarks {
 public:
  explicit DumpRemarks(CheckTally& tally) : tally_(tally) {}

  void add(const RankRemarks& remarks);
  void finish(const Layout& layout);

 private:
  CheckTally& tally_;
  int64_t world_size_ = 0;
  bool has_updates_ = false;
};

// `on_progress` is given the part that is done, from 0 to 1.
void check_dump(const Layout& layout, Checker& checker,
                const std::function<void(double)>& on_progress);

}  // namespace tensorprobe
