#include "tensorprobe/cli/find_nan_command.h"

#include <fmt/core.h>

#include "tensorprobe/report/analysis_files.h"
#include "tensorprobe/report/nan_answer.h"
#include "tensorprobe/report/nan_next_step.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

ExitStatus run_find_nan(const Path& dump, const Path& output, bool writes_anomalies) {
  std::vector<Path> written{output / "summary.json"};
  make_folders(output);
  NanSearch search;
  {
    ProgressLine progress("searching", stderr);
    search = search_for_nan(dump, [&](double done) { progress.update(done); });
  }
  const NextStep next = next_step(search, output);
  if (writes_anomalies && search.verdict == NanVerdict::kFound) {
    written.push_back(write_anomalies(output, search.findings(), find_layout(dump).locations));
  }
  write_file(written.front(), indented_json(summary_of(search, next.command)));
  fmt::print(stderr, "{}", describe_problems(search.problems));
  fmt::print("{}{}{}", terminal_answer(search), describe_files(written),
             describe_next_step(next.purpose, next.command));
  if (search.verdict == NanVerdict::kInconclusive) return kCouldNotJudge;
  return search.verdict == NanVerdict::kFound ? kSomethingFound : kNothingFound;
}

}  // namespace tensorprobe
