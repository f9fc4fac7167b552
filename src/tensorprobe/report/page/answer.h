#pragma once

// What a page says on its first screen, whichever command it is of.

#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/nan/nan_search.h"
#include "tensorprobe/report/next_step.h"

namespace tensorprobe::page {

struct PageFinding {
  Finding finding;
  std::vector<RecordPlace> way;     // That a NaN takes.
  std::vector<int64_t> also_ranks;  // Others on which the record of that name is to blame.
};

struct Answer {
  std::string command;
  std::vector<Path> runs;  // The target, and any golden run.
  Json summary;            // As in summary.json.
  std::string text;        // As in the terminal.
  std::string coverage;    // A sentence.
  std::optional<NextStep> next;
  std::vector<PageFinding> findings;
  Json mappings;           // Those in use, which a file of further pairs must keep.
  bool is_merged = false;  // Each step has one tree for all ranks.
};

Answer answer_of(const Comparison& comparison, const Path& target, const Path& golden,
                 const Mappings& mappings);

// `command` is find-nan or report.
Answer answer_of(const NanSearch& search, const Path& dump, const NextStep& next,
                 std::string command);

}  // namespace tensorprobe::page
