#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/inspect/name_filter.h"
#include "tensorprobe/monitor/monitor_config.h"
#include "tensorprobe/report/page/report_page.h"
#include "tensorprobe/report/page/trend_page.h"
#include "tensorprobe/report/progress.h"
#include "tensorprobe/report/terminal_layout.h"
#include "tensorprobe/report/trend_answer.h"

namespace tensorprobe {
namespace {

struct Flags {
  std::vector<std::string> paths;
  Path output = "output";
  Path config;
  Path mapping;
  std::string steps;
  std::string name;
  std::optional<double> tolerance;
  double megabytes = kDefaultReportMegabytes;
};

monitor::Rules rules_in(const Path& file) {
  const Settings settings = read_settings(file);
  const bool is_second = !settings.values["monitors"].is_null();
  const monitor::MonitorConfig config =
      (is_second ? monitor::second_config : monitor::first_config)(settings, "sqlite");
  for (const std::string& warning : config.warnings) warn(warning);
  return config.rules;
}

void read_steps(std::string_view text, trend::Request& request) {
  const size_t dash = text.find('-');
  const std::string_view from = text.substr(0, dash);
  const std::string_view to = text.substr(dash + 1);
  request.first_step = from.empty() ? 0 : parse_index(from).value_or(INT64_MAX);
  request.last_step = to.empty() ? INT64_MAX : parse_index(to).value_or(-1);
  if (request.first_step > request.last_step || request.first_step == INT64_MAX)
    fail("--step must be a step or a range, such as 100-200 or 100-, not '{}'", text);
}

trend::Request request_of(const Flags& flags) {
  trend::Request request{.paths = {flags.paths.begin(), flags.paths.end()},
                         .output = flags.output,
                         .naming = trend::Naming::read_mapping(flags.mapping),
                         .tolerance = flags.tolerance,
                         .most_cells = page::trend_cells(flags.megabytes)};
  if (!(flags.tolerance.value_or(0) >= 0))
    fail("--tolerance must be a number from 0 up, not {}", *flags.tolerance);
  if (!flags.config.empty()) request.rules = rules_in(flags.config);
  if (!flags.name.empty())
    request.is_wanted = [&](const std::string& name) { return passes_filter(name, flags.name); };
  read_steps(flags.steps, request);
  return request;
}

std::unique_ptr<trend::Trend> find_with_progress(const trend::Request& request) {
  ProgressLine progress("reading", stderr);
  return trend::find_trend(request, [&](double done) { progress.update(done); });
}

ExitStatus run_trend(const Flags& flags) {
  const trend::Request request = request_of(flags);
  make_folders(flags.output);
  const std::unique_ptr<trend::Trend> found = find_with_progress(request);
  std::vector<Path> written{flags.output / "summary.json"};
  write_file(written.front(), indented_json(summary_of(*found)));
  fmt::print(stderr, "{}", describe_problems(found->problems.texts()));
  fmt::print("{}", terminal_answer(*found));
  if (found->charts) {
    written.insert(written.begin(), flags.output / "trend.html");
    page::write_trend_page(written.front(), *found, flags.megabytes);
  }
  written.insert(written.end(), found->similarities.begin(), found->similarities.end());
  fmt::print("{}", describe_files(written));
  if (found->findings.empty())
    return found->verdict == trend::Verdict::kInconclusive ? kCouldNotJudge : kNothingFound;
  const bool is_pair = found->verdict == trend::Verdict::kDiverged;
  fmt::print("{}", describe_next_step(is_pair ? "record that step of each run, and compare them"
                                              : "record every operator of that step",
                                      next_command(*found)));
  return kSomethingFound;
}

}  // namespace

Command add_trend(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "trend", "Find anomalies in a monitored run, or the step at which two runs part");
  command
      ->add_option("DIR", flags->paths,
                   "A run, or a target and a golden run: a monitor's or a gradient probe's folder, "
                   "rank folders, a series.db, or a dump")
      ->required();
  add_output(*command, flags->output);
  add_path(*command, "--config", flags->config,
           "A monitor's config, whose rules are to be applied");
  add_path(*command, "--mapping", flags->mapping, "A JSON object of replacements in names");
  command->add_option("--step,--steps", flags->steps, "Only these steps")->type_name("A-B");
  command->add_option("--name", flags->name,
                      "Only series with this in their name; * is a wildcard");
  command->add_option("--tolerance", flags->tolerance,
                      "The relative difference beyond which two runs have parted");
  add_report_size(*command, flags->megabytes);
  return {command, [flags] { return run_trend(*flags); }};
}

}  // namespace tensorprobe
