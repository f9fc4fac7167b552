#pragma once

#include <optional>

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/report/advisor.h"
#include "tensorprobe/report/page/report_page.h"
#include "tensorprobe/report/result_rows.h"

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
  void add(const StepPair& pair);

  // Returns the files that were written, summary.json first. It names a draft in `comparison`.
  std::vector<Path> finish(Comparison& comparison);

 private:
  std::string place_of(const StepPair& pair) const;
  Path path_for(std::string_view kind, const std::string& place, std::string_view extension);

  Outputs outputs_;
  std::string time_;
  Pairing pairing_;
  std::vector<Path> written_;
  std::optional<NamePairs> draft_;  // The first pair decides it.

  // The one CSV of all steps and ranks. The first pair decides its form.
  std::optional<AtomicFile> table_;
  std::optional<TableForm> form_;
  std::vector<std::pair<std::string, Advisor>> advisors_;
};

}  // namespace tensorprobe
