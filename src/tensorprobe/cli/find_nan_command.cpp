#include "tensorprobe/cli/find_nan_command.h"

#include <fmt/core.h>

#include "tensorprobe/report/nan_answer.h"
#include "tensorprobe/report/nan_next_step.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {

ExitStatus run_find_nan(const Path& dump, const Path& output) {
  const Path summary_path = output / "summary.json";
  make_folders(output);
  NanSearch search;
  {
    ProgressLine progress("searching", stderr);
    search = search_for_nan(dump, [&](double done) { progress.update(done); });
  }
  const NextStep next = next_step(search, output);
  write_summary(summary_path, search, next.command);
  fmt::print(stderr, "{}", describe_problems(search.problems));
  fmt::print("{}Details: {}\n{}", terminal_answer(search), summary_path.string(),
             describe_next_step(next.purpose, next.command));
  if (search.verdict == NanVerdict::kInconclusive) return kCouldNotJudge;
  return search.verdict == NanVerdict::kFound ? kSomethingFound : kNothingFound;
}

}  // namespace tensorprobe
