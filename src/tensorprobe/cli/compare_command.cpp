#include "tensorprobe/cli/compare_command.h"

#include <fmt/core.h>

#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/result_table.h"
#include "tensorprobe/report/summary_json.h"
#include "tensorprobe/report/terminal.h"

namespace tensorprobe {

Comparison run_compare(const Path& target, const Path& golden, const Path& output,
                       const Criteria& criteria) {
  const Path summary_path = output / "summary.json";
  const Path table_path = output / "compare_result.csv";
  make_folders(output);
  ResultTable table(table_path);
  Comparison comparison;
  {
    ProgressLine progress("comparing", stderr);
    comparison = compare_runs(target, golden, criteria,
                              {.on_pair = [&](const StepPair& pair) { table.add(pair); },
                               .on_progress = [&](double done) { progress.update(done); }});
  }
  table.commit();
  write_summary(summary_path, comparison);
  fmt::print(stderr, "{}", terminal_problems(comparison));
  fmt::print("{}Details: {}, {}\n{}", terminal_answer(comparison), summary_path.string(),
             table_path.string(), terminal_next_step(comparison));
  return comparison;
}

ExitStatus exit_status(const Comparison& comparison) {
  if (comparison.verdict == Verdict::kInconclusive) return kCouldNotJudge;
  return comparison.verdict == Verdict::kDiverged ? kSomethingFound : kNothingFound;
}

}  // namespace tensorprobe
