#include "tensorprobe/cli/check_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/warning.h"
#include "tensorprobe/check/crew_check.h"
#include "tensorprobe/check/dump_check.h"
#include "tensorprobe/check/online_check.h"
#include "tensorprobe/check/precision_comparison.h"
#include "tensorprobe/cli/crew_command.h"
#include "tensorprobe/report/check_answer.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

std::string repro_command(const Path& dump, const CheckedCall& call, const CheckOptions& options) {
  std::string command =
      fmt::format("tensorprobe repro {} {} --step {} --rank {}", shell_word(dump.string()),
                  shell_word(call.record_name()), call.step, call.rank);
  if (!options.devices.empty()) command += " -d " + shell_word(options.devices.front());
  if (options.request.replays) command += " --replay";
  if (options.request.seed != RequestOptions().seed)
    command += fmt::format(" --seed {}", options.request.seed);
  for (const std::string& module : options.imports) command += " --import " + shell_word(module);
  return command;
}

ExitStatus answer(const CheckTally& tally, const std::string& devices, const Path& output,
                  std::vector<Path> files, const std::string& next) {
  files.insert(files.begin(), output / "summary.json");
  write_file(files.front(), indented_json(summary_of(tally, next)));
  fmt::print(stderr, "{}", describe_problems(tally.problems));
  fmt::print("{}{}", terminal_answer(tally, devices), describe_files(files));
  if (!next.empty()) fmt::print("{}", describe_next_step("write a script that shows it", next));
  if (tally.verdict() == CheckVerdict::kInconclusive) return kCouldNotJudge;
  return tally.findings.empty() ? kNothingFound : kSomethingFound;
}

void say(const std::string& line) {
  fmt::print("{}\n", harmless(line));
  std::fflush(stdout);
}

std::string next_command(const Path& dump, const CheckTally& tally, const CheckOptions& options) {
  const bool has_next = !dump.empty() && !tally.findings.empty() && !options.checks_overflow;
  return has_next ? repro_command(dump, tally.findings.front().first, options) : "";
}

CrewCheck check_with_progress(Crew& crew, const Path& dump, const CheckOptions& options) {
  ProgressLine progress("checking", stderr);
  return check_with_crew(crew, dump, options, [&](double done) {
    if (crew.is_leader()) progress.update(done);
  });
}

ExitStatus check_together(Crew& crew, const Path& dump, const CheckOptions& options) {
  if (options.is_online) fail("workers cannot share an online check; start it without torchrun");
  if (!options.resumed_table.empty())
    fail("under torchrun a rerun goes on by itself; leave out --result_csv_path");
  if (crew.is_leader()) {
    for (const std::string& warning : options.warnings) warn(harmless(warning));
  }
  const CrewCheck checked = check_with_progress(crew, dump, options);
  if (!crew.is_leader()) return kNothingFound;
  for (const std::string& remark : checked.remarks) warn(harmless(remark));
  return answer(checked.tally, checked.devices, options.output, checked.files,
                next_command(dump, checked.tally, options));
}

ExitStatus check_alone(const Path& dump, CheckOptions options) {
  for (const std::string& warning : options.warnings) warn(harmless(warning));
  const std::optional<Layout> layout =
      dump.empty() ? std::nullopt : std::optional(find_layout(dump));
  if (layout) adapt_to(*layout, options);
  const Path output = options.output;
  make_folders(output);
  Checker checker(std::move(options));
  if (layout) {
    ProgressLine progress("checking", stderr);
    check_dump(*layout, checker, [&](double done) { progress.update(done); });
  } else {
    check_online(checker,
                 {[](const std::string& place) { say("Waiting for calls at " + place); },
                  [](const CheckedCall& call) { say("fails: " + describe_failure(call)); }});
  }
  const CheckTally& tally = checker.tally();
  return answer(tally, checker.devices(), output, checker.files(),
                next_command(dump, tally, checker.options()));
}

}  // namespace

int run_check(const Path& dump, const CheckOptions& options, const Framework& framework) {
  return run_with_crew(framework, "check-ops", options.output, [&](Crew& crew) {
    return crew.is_launched() ? check_together(crew, dump, options) : check_alone(dump, options);
  });
}

ExitStatus run_precision_compare(const Path& target, const Path& golden, Edition edition,
                                 const Path& output) {
  const PrecisionComparison comparison = compare_precision(target, golden, edition, output);
  return answer(comparison.tally, "", output, comparison.files, "");
}

}  // namespace tensorprobe
