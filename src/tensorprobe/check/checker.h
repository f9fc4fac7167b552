#pragma once

// Chooses the calls to check, has the workers replay them, and keeps the results.

#include <unordered_map>

#include "tensorprobe/check/check_options.h"
#include "tensorprobe/check/check_tables.h"
#include "tensorprobe/check/check_tally.h"
#include "tensorprobe/check/worker_pool.h"

namespace tensorprobe {

struct CheckTask {
  CheckedCall row;  // Without its outcome.
  // Its forward record is null if that was not recorded.
  RecordedCall call;
  bool judges_forward = true;
  std::string repeats;  // An earlier call like it, which another checker may have had.
};

// The row for a forward record, or for a backward record that stands alone.
CheckedCall row_for(const Record& record, int64_t step, int64_t rank, SourceLine source);

// The outcome in a worker's answer, which may be that it died.
CallOutcome outcome_of(const Json& answer, bool judges_forward);

// The outcome of a call that is not to be replayed, unless only because it repeats another.
std::optional<SideOutcome> reason_not_to_replay(const CheckTask& task, const CheckOptions& options);

class Checker {
 public:
  using Visitor = std::function<void(const CheckedCall&)>;

  explicit Checker(CheckOptions options);

  // The names in the lists that no operator of the framework has.
  std::vector<std::string> unknown_names() const;
  // Call it before keep(). Returns the time in their names.
  std::string open_tables();
  // Without tables of its own, it is given the time of another's.
  void name_failure_folder(const std::string& time);

  // Visits each task's row, with its outcome, in order.
  void check(const std::vector<CheckTask>& tasks, const Visitor& visit);
  // Counts a row, and writes it unless an earlier check has.
  void keep(const CheckedCall& row);

  const CheckOptions& options() const { return options_; }
  CheckTally& tally() { return tally_; }
  std::vector<Path> files() const;
  const Path& failure_folder() const { return failure_folder_; }
  const std::vector<Json>& welcomes() const { return pool_.welcomes(); }
  // "cpu", or "cuda:0, cuda:1".
  std::string devices() const;

 private:
  std::optional<SideOutcome> reason_to_pass_over(const CheckTask& task);
  Json request(const CheckTask& task, CheckedCall& row);

  CheckOptions options_;
  WorkerPool pool_;
  std::optional<CheckTables> tables_;
  Path failure_folder_;
  CheckTally tally_;
  std::unordered_map<std::string, std::string> first_by_signature_;
};

}  // namespace tensorprobe
