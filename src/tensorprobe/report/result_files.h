#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/report/advisor.h"
#include "tensorprobe/report/page/report_page.h"
#include "tensorprobe/report/pair_order.h"
#include "tensorprobe/report/result_rows.h"
#include "tensorprobe/table/ordered_file.h"

namespace tensorprobe {

// Which files a comparison leaves, beside summary.json and the CSV.
struct Outputs {
  Path folder = "output";
  bool has_msprobe_names = false;  // A table for each rank, with the time in its name.
  std::string suffix;              // Goes into those names.
  bool xlsx = false;
  bool advisor = false;
  bool first_difference = false;
  bool data_mapping = false;
  double report_megabytes = kDefaultReportMegabytes;
};

class ResultFiles {
 public:
  // What one pair leaves until the end.
  struct Added {
    std::string place;
    std::vector<Path> files;
    std::optional<Advisor> advisor;
    NamePairs draft;  // Of a mapping. Only the first pair has one.
  };

  // With `is_apart`, each step and rank has a table of its own, whatever the names are.
  explicit ResultFiles(Outputs outputs, bool is_apart = false);

  void start(const Pairing& pairing);

  // This pair decides the table's columns and the draft of a mapping. Else the first to be added.
  void begin_with(const StepPair& pair);

  // It may be called from several threads, and in any order: the files follow that of the pairing.
  // A pair that is added again replaces what it left before.
  void add(const StepPair& pair);

  // In place of those two, where one worker writes a pair's files and another finishes. `number` is
  // the pair's in the pairing.
  Added write_apart(const StepPair& pair, bool is_first) const;
  void adopt(size_t number, Added added);

  // Returns the files that were written, summary.json first. It names a draft in `comparison`.
  std::vector<Path> finish(Comparison& comparison);

 private:
  Added write_mappings(const StepPair& pair) const;
  std::string place_of(const StepPair& pair) const;
  Path path_for(std::string_view kind, const std::string& place, std::string_view extension) const;

  Outputs outputs_;
  bool is_apart_;
  std::string time_;
  Pairing pairing_;
  PairOrder order_;
  std::once_flag has_begun_;
  Added mappings_;

  // The one CSV of all steps and ranks.
  std::optional<OrderedFile> table_;
  std::optional<TableForm> form_;

  std::mutex mutex_;
  std::map<size_t, Added> added_;  // In the order of the pairing.
};

}  // namespace tensorprobe
