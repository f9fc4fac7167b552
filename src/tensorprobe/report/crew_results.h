#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "tensorprobe/cluster/finished_work.h"
#include "tensorprobe/report/page/part.h"
#include "tensorprobe/report/result_files.h"

namespace tensorprobe {

// The files of a comparison under torchrun. Each worker writes the tables of its own ranks, and
// keeps their parts of the page with its finished work. At the end the leader gets a slip for each
// pair, and fetches those parts that the page has room for.
class CrewResults {
 public:
  struct Slip {
    ResultFiles::Added added;
    std::vector<std::string> stamps;  // Of its files.
    std::optional<page::Part> part;
    size_t page_bytes = 0;
  };

  CrewResults(Crew& crew, const Outputs& outputs, const ResultFiles& files);

  void start(const Pairing& pairing);

  // These are compare's hooks, and may be called from several threads.
  void keep(const StepPair& pair, const Location& location, const std::string& key);
  bool recall(const Location& location, const std::string& key);

  // All workers call it. Only the leader's files and page get anything.
  void gather(const std::vector<Finding>& findings, ResultFiles& files, ReportPage& page);

 private:
  using Place = std::tuple<int64_t, int64_t, int>;  // The step, the rank and the process.

  size_t number_of(const Location& location) const;
  void hold(const Location& location, const std::string& key, Slip slip);
  std::map<size_t, std::string> fetch(const std::vector<std::vector<size_t>>& wishes);

  Crew& crew_;
  const Outputs& outputs_;
  const ResultFiles& files_;
  std::optional<FinishedWork> work_;
  std::map<Place, size_t> numbers_;  // In the pairing.

  std::mutex mutex_;
  std::map<size_t, Slip> slips_;
  std::map<size_t, std::pair<std::string, std::string>> page_entries_;  // Each name and key.
};

}  // namespace tensorprobe
