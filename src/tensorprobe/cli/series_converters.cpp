// msprobe's readers of the monitor's files. Those that it has only in Python are hidden commands.

#include <fmt/chrono.h>

#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/monitor/series_reader.h"
#include "tensorprobe/report/terminal_layout.h"
#include "tensorprobe/trend/conversion.h"
#include "tensorprobe/trend/earliest_anomalies.h"

namespace tensorprobe {
namespace {

struct Flags {
  trend::Conversion conversion;
  std::vector<std::string> kinds;
  Path mapping;
  std::string format = "auto";
  bool counts_micro_steps = true;
  size_t count = 8;
  std::string steps;
};

ExitStatus conclude(const Path& written, const trend::Problems& problems) {
  for (const std::string& problem : problems.texts())
    fmt::print(stderr, "tensorprobe: {}\n", harmless(problem));
  fmt::print("Wrote {}\n", harmless(written.string()));
  return problems.count() == 0 ? kNothingFound : kCouldNotJudge;
}

ExitStatus run_data2db(Flags flags) {
  trend::Conversion& conversion = flags.conversion;
  conversion.naming = trend::Naming::read_mapping(flags.mapping);
  trend::Problems problems;
  trend::Reading trial{.problems = problems};
  const bool is_dump = trend::discover(conversion.input, {}, trial).is_dump;
  if (flags.format != "auto" && is_dump != (flags.format == "dump"))
    fail("{}: it holds no {} data", conversion.input.string(), flags.format);
  problems = {};
  make_folders(conversion.output);
  conversion.output /= is_dump ? "dump_data.trend.db" : "monitor_data.trend.db";
  is_dump ? write_dump_database(conversion, problems)
          : write_monitor_database(conversion, flags.counts_micro_steps, problems);
  return conclude(conversion.output, problems);
}

ExitStatus run_csv_converter(Flags flags, std::string_view name, bool writes_database) {
  trend::Conversion& conversion = flags.conversion;
  for (const std::string& text : flags.kinds) {
    const std::optional<monitor::Kind> kind = monitor::parse_kind(text);
    if (!kind) fail("'{}' is not a kind of series, such as actv or grad_reduced", text);
    conversion.kinds.push_back(*kind);
  }
  if (!path_exists(conversion.input))
    fail("{}: there is no such folder", conversion.input.string());
  if (conversion.output.empty()) {
    conversion.output = conversion.input / fmt::format("{:%b%d_%H-%M-%S}-{}",
                                                       fmt::localtime(std::time(nullptr)), name);
  }
  trend::Problems problems;
  if (writes_database) {
    make_folders(conversion.output);
    conversion.output /= "monitor_metrics.db";
    write_monitor_database(conversion, false, problems);
  } else {
    write_event_files(conversion, problems);
  }
  return conclude(conversion.output, problems);
}

Command add_csv_converter(CLI::App& app, const std::string& name, bool writes_database) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(name)->group("");
  add_path(*command, "--monitor_path", flags->conversion.input, "The monitor's folder")->required();
  add_path(*command, "--output_dirpath", flags->conversion.output, "Where to write");
  command->add_option("--time_start", flags->conversion.times.first, "Of the first rank folder");
  command->add_option("--time_end", flags->conversion.times.last, "Of the last rank folder");
  command->add_option("--data_type", flags->kinds, "A kind of series to convert");
  return {command, [=] { return run_csv_converter(*flags, name, writes_database); }};
}

ExitStatus run_anomaly_processor(const Flags& flags) {
  std::set<int64_t> steps;
  const auto listed =
      monitor::parse_counts(flags.steps.starts_with('[') ? flags.steps : "[" + flags.steps + "]");
  if (!listed) fail("--step must be a list such as [1,2], not '{}'", flags.steps);
  steps.insert(listed->begin(), listed->end());
  const Json earliest = trend::earliest_anomalies(flags.conversion.input, flags.count, steps);
  const Path& output = flags.conversion.output;
  const Path folder = output.empty() ? flags.conversion.input : output;
  make_folders(folder);
  write_file(folder / "anomaly_analyse.json", indented_json(earliest));
  for (const auto& [key, entry] : earliest.members())
    fmt::print("{}", paragraph(fmt::format("{}: {}", key, entry["message"].text())));
  return conclude(folder / "anomaly_analyse.json", {});
}

Command add_anomaly_processor(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command =
      app.add_subcommand("anomaly_processor", "List the earliest anomalies")->group("");
  add_path(*command, "-d,--data_path", flags->conversion.input, "The folder anomaly_detected")
      ->required();
  add_path(*command, "-o,--out_path", flags->conversion.output, "Where to write, if not there");
  command->add_option("-k,--topk", flags->count, "How many")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command->add_option("-s,--step", flags->steps, "Only these steps, as in [1,2]");
  return {command, [flags] { return run_anomaly_processor(*flags); }};
}

Command add_data2db(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command =
      app.add_subcommand("data2db", "Write the database that msprobe's trend viewer reads");
  add_path(*command, "--data", flags->conversion.input, "A monitor's folder, or a dump")
      ->required();
  add_path(*command, "--db", flags->conversion.output, "The folder to write it into")->required();
  command->add_option("--format", flags->format, "What the data must be")
      ->check(CLI::IsMember({"auto", "dump", "monitor"}));
  add_path(*command, "--mapping", flags->mapping, "A JSON object of replacements in names");
  command->add_option("--micro_step", flags->counts_micro_steps,
                      "Whether a monitor's micro-steps count as steps (default: true)");
  command->add_option("--process_num", flags->count, "It has no effect")
      ->check(CLI::PositiveNumber);
  return {command, [flags] { return run_data2db(*flags); }};
}

}  // namespace

std::vector<Command> add_series_converters(CLI::App& app) {
  return {add_data2db(app), add_csv_converter(app, "csv2db", true),
          add_csv_converter(app, "csv2tensorboard_by_step", false), add_anomaly_processor(app)};
}

}  // namespace tensorprobe
