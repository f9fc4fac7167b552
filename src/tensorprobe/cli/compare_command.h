#pragma once

#include "tensorprobe/cli/cli.h"
#include "tensorprobe/report/result_files.h"

namespace tensorprobe {

struct CompareRequest {
  Path target;
  Path golden;
  Criteria criteria;
  Outputs outputs;
};

// Takes the paths from msprobe's compare.json.
void read_compare_json(const Path& path, CompareRequest& request, bool needs_golden = true);

// Compares, writes the files, and prints the answer.
Comparison run_compare(const CompareRequest& request);
// All of the crew's workers call it. The leader prints, and returns, the answer.
Comparison run_compare(const CompareRequest& request, Crew& crew);

ExitStatus exit_status(const Comparison& comparison);

}  // namespace tensorprobe
