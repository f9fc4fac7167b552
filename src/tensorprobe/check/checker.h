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
};

// The row for a forward record, or for a backward record that stands alone.
CheckedCall row_for(const Record& record, int64_t step, int64_t rank, SourceLine source);

// The outcome in a worker's answer, which may be that it died.
CallOutcome outcome_of(const Json& answer, bool judges_forward);

class Checker {
 public:
  using Visitor = std::function<void(const CheckedCall&)>;

  explicit Checker(CheckOptions options);

  // The names in the lists that no operator of the framework has.
  std::vector<std::string> unknown_names() const;
  // Call it before check().
  void open_tables();

  // Visits each task's row, with its outcome, in order.
  void check(const std::vector<CheckTask>& tasks, const Visitor& visit);
  // Counts a row, and writes it unless an earlier check has.
  void keep(const CheckedCall& row);

  const CheckOptions& options() const { return options_; }
  CheckTally& tally() { return tally_; }
  std::vector<Path> files() const;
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
