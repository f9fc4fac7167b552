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
  explicit ResultFiles(Outputs outputs);

  void start(const Pairing& pairing);

  // It may be called from several threads, and in any order: the files follow that of the pairing.
  // The first call decides the table's columns and the draft of a mapping. A pair that is added
  // again replaces what it left before.
  void add(const StepPair& pair);

  // Returns the files that were written, summary.json first. It names a draft in `comparison`.
  std::vector<Path> finish(Comparison& comparison);

 private:
  // What one pair leaves until the end.
  struct Added {
    std::string place;
    std::vector<Path> files;
    std::optional<Advisor> advisor;
  };

  void begin_with(const StepPair& pair);
  std::string place_of(const StepPair& pair) const;
  Path path_for(std::string_view kind, const std::string& place, std::string_view extension) const;

  Outputs outputs_;
  std::string time_;
  Pairing pairing_;
  PairOrder order_;
  std::once_flag has_begun_;
  NamePairs draft_;
  Path data_mapping_;

  // The one CSV of all steps and ranks.
  std::optional<OrderedFile> table_;
  std::optional<TableForm> form_;

  std::mutex mutex_;
  std::map<size_t, Added> added_;  // In the order of the pairing.
};

}  // namespace tensorprobe
