#pragma once

#include <memory>

#include "tensorprobe/report/page/answer.h"

namespace tensorprobe {

namespace page {
struct Parcel;
}

inline constexpr double kDefaultReportMegabytes = 24;

// Gathers a job step by step, and writes report.html. Memory does not grow with the records.
class ReportPage {
 public:
  // With 0 megabytes it does nothing.
  ReportPage(const Path& folder, double most_megabytes);
  ~ReportPage();

  // Told of each step and rank before any is added.
  void expect(const Location& location);

  // These may be called from several threads, and in any order. What is added again replaces
  // the earlier.
  void add(const StepPair& pair);
  void add(const Graph& graph, const Location& location);

  // What some worker has packed of the step and rank that was expected as this one, from 0.
  void add(size_t number, page::Parcel parcel);

  // Puts the page first among `written`. Returns sentences on what it had no room for, if anything.
  std::string write(const page::Answer& answer, std::vector<Path>& written);

 private:
  struct Draft;
  std::unique_ptr<Draft> draft_;
};

}  // namespace tensorprobe
