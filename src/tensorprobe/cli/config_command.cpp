#include "tensorprobe/cli/config_command.h"

#include <fmt/core.h>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/report/setup_answer.h"
#include "tensorprobe/report/setup_tables.h"
#include "tensorprobe/report/terminal_layout.h"
#include "tensorprobe/setup/log_checks.h"
#include "tensorprobe/setup/settings_file.h"
#include "tensorprobe/setup/snapshot_taker.h"

namespace tensorprobe {
namespace {

using namespace setup;

ExitStatus answer(const SetupComparison& comparison, const Path& table) {
  const Path summary = table.parent_path() / "summary.json";
  write_file(summary, indented_json(summary_of(comparison)));
  fmt::print(stderr, "{}", describe_problems(comparison.problems));
  fmt::print("{}{}", terminal_answer(comparison), describe_files({summary, table}));
  if (comparison.verdict == SetupVerdict::kInconclusive) return kCouldNotJudge;
  return comparison.findings.empty() ? kNothingFound : kSomethingFound;
}

ExitStatus answer_of_logs(const SetupComparison& comparison, const Path& output, LogTable form) {
  const Path table =
      output / (form.verifies ? "hyper_params_verify.csv" : "hyper_params_compare.csv");
  make_folders(output);
  write_log_table(table, comparison.rows, form);
  return answer(comparison, table);
}

}  // namespace

ExitStatus run_pack(std::span<const std::string> files, const Path& zip,
                    const Framework& framework) {
  SnapshotTaker taker(zip, 0);
  taker.set_settings(Item::kPackages, framework.installed_packages());
  for (const std::string& file : files) taker.add_file(file, true);
  taker.save(0, 1);
  const Process& process = taker.process();
  const auto count = [&](Item item, std::string_view noun) {
    return counted(process.has(item) ? process.settings.at(item).size() : 0, noun);
  };
  fmt::print(stderr, "{}", describe_problems(process.problems));
  fmt::print("Wrote {}: {}, {} and {}\n", harmless(taker.path().string()),
             count(Item::kHyperparameters, "hyperparameter"), count(Item::kEnvironment, "variable"),
             count(Item::kPackages, "package"));
  return kNothingFound;
}

ExitStatus run_check_config(const Path& target, const Path& golden, const Path& output) {
  const Snapshot first = read_setup(target);
  const SetupComparison comparison = compare_setups(first, read_setup(golden));
  make_folders(output);
  write_setup_workbook(output / "result.xlsx", comparison);
  return answer(comparison, output / "result.xlsx");
}

ExitStatus run_compare_logs(const Path& target, const Path& golden, const Path& output,
                            const Framework& framework) {
  return answer_of_logs(compare_logs(target, golden), output, {false, framework.is_msprobe});
}

ExitStatus run_verify_log(std::span<const std::string> files, const Path& output,
                          const Framework& framework) {
  const auto expected = files.size() > 1 ? std::optional<Path>(files.front()) : std::nullopt;
  return answer_of_logs(verify_log(files.back(), expected), output, {true, framework.is_msprobe});
}

}  // namespace tensorprobe
