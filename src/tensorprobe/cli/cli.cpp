#include "tensorprobe/cli/cli.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/strict_paths.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cli/code_mapping_command.h"
#include "tensorprobe/cli/convert_command.h"
#include "tensorprobe/cli/demo_command.h"
#include "tensorprobe/cli/find_nan_command.h"
#include "tensorprobe/cli/msprobe_spelling.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cli/report_command.h"
#include "tensorprobe/cli/show_command.h"
#include "tensorprobe/cluster/launch.h"
#include "tensorprobe/inspect/conversion.h"
#include "tensorprobe/report/merged_ranks.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

// What the commands with few flags are given. One of them runs.
struct Flags {
  Path path;
  Path output = "output";
  Path config;
  std::string type;
  ShowRequest show;
  SearchRequest search;
  ReportRequest report;
  bool removes = false;
  bool forces = false;
};

constexpr const char* kDumpHelp = "A dump root, step or rank folder, or JSON file";

Command add_find_nan(CLI::App& app, SearchRequest& request, const Framework& framework) {
  CLI::App* command =
      app.add_subcommand("find-nan", "Find where the first NaN or Inf of a recording was born");
  command->alias("nan_analyze")->alias("overflow_check");
  const CLI::Option* dump = add_path(*command, "DUMP", request.dump, kDumpHelp);
  const CLI::Option* input = add_path(*command, "-i,--input_path", request.dump,
                                      "The same, and also write msprobe's anomaly_analyze file");
  add_output(*command, request.output);
  add_report_size(*command, request.report_megabytes);
  return {command,
          [&request, &framework, dump, input] {
            if (dump->count() + input->count() != 1) fail("find-nan needs DUMP, or -i DUMP");
            return run_find_nan(request, input->count() > 0, framework);
          },
          true};
}

Command add_report(CLI::App& app, ReportRequest& request) {
  CLI::App* command = app.add_subcommand("report", "Write a page that shows one recording");
  add_path(*command, "DUMP", request.dump, kDumpHelp)->required();
  add_output(*command, request.output);
  add_report_size(*command, request.report_megabytes);
  command->add_flag("--merge", request.merges_ranks, "Show all ranks as one tree");
  add_layout_flags(*command, request.layouts);
  return {command, [&request] { return run_report(request); }};
}

Command add_show(CLI::App& app, ShowRequest& request) {
  CLI::App* command = app.add_subcommand(
      "show", "Look at a recording or a tensor file, or compare two tensor files");
  add_path(*command, "PATH", request.path,
           "A recording; a .pt, .npy, .ckpt or .safetensors file; an Ascend kernel dump")
      ->required();
  add_path(*command, "GOLDEN", request.golden, "A tensor file to hold it against");
  command->add_option("--name", request.records.name,
                      "Only records or tensors with this in their name; * is a wildcard");
  command->add_option("--module", request.records.module, "Only records in this module")
      ->type_name("PATH");
  command->add_option("--step", request.records.step, "Only this step")->type_name("N");
  command->add_option("--rank", request.records.rank, "Only this rank")->type_name("N");
  command->add_flag("--json", request.as_json,
                    "A line of JSON for each of the records' tensors and arguments");
  command
      ->add_option("--limit", request.tensors.most_listed, "How many values or mismatches to list")
      ->type_name("N")
      ->capture_default_str();
  command
      ->add_option("--atol", request.tensors.tolerances.absolute,
                   "The absolute error that is still close")
      ->capture_default_str();
  command
      ->add_option("--rtol", request.tensors.tolerances.relative,
                   "The relative error that is still close")
      ->capture_default_str();
  return {command, [&request] { return run_show(request); }};
}

Command add_convert(CLI::App& app, Flags& flags) {
  CLI::App* command =
      app.add_subcommand("convert", "Convert a tensor file, or all in a folder")->alias("parse");
  add_path(*command, "PATH,-d,--dump_path", flags.path,
           "A .pt, .npy, .ckpt or .safetensors file, an Ascend kernel dump, or a folder")
      ->required();
  command->add_option("-t,--type", flags.type, "The type to write; npy unless -o names a file")
      ->check(CLI::IsMember(std::vector<std::string>(kFileTypes.begin(), kFileTypes.end())));
  add_output(*command, flags.output);
  return {command, [&flags] { return run_convert(flags.path, flags.type, flags.output); }};
}

Command add_merge(CLI::App& app, Flags& flags) {
  CLI::App* command =
      app.add_subcommand("merge_result", "Put chosen rows of the ranks' tables side by side");
  add_path(*command, "-i,--input_dir,--input_path", flags.path,
           "The folder of the tables, one for each rank")
      ->required();
  add_path(*command, "--config,--config-path,--config_path", flags.config,
           "-config: a YAML file with api and compare_index")
      ->required();
  add_path(*command, "-o,--output_dir,--output_path", flags.output, "Where to write the workbook");
  return {command, [&flags] {
            fmt::print("Wrote {}\n",
                       harmless(merge_ranks(flags.path, flags.config, flags.output).string()));
            return kNothingFound;
          }};
}

Command add_code_mapping(CLI::App& app, Flags& flags) {
  CLI::App* command = app.add_subcommand(
      "code_mapping", "List the source lines of the kernels that MindSpore has dumped");
  command->alias("code-mapping");
  add_path(*command, "--dump_data,--dump-data", flags.path,
           "A folder of the dump, one of its .npy files, or a statistic.csv")
      ->required();
  add_path(*command, "--ir", flags.config, "The graph's IR; without it, the dump's own");
  add_path(*command, "-o,--output", flags.output, "Where to write the table")
      ->type_name("DIR")
      ->default_str(flags.output);
  return {command, [&flags] { return run_code_mapping(flags.path, flags.config, flags.output); }};
}

Command add_alias(CLI::App& app, Flags& flags, const Framework& framework) {
  CLI::App* command = app.add_subcommand(
      "alias", "Answer to the name msprobe, as a package and a command, in this environment");
  CLI::Option* remove = command->add_flag("--remove", flags.removes, "Undo that");
  command->add_flag("--force", flags.forces, "Even if msprobe is installed")->excludes(remove);
  return {command, [&] {
            fmt::print("{}\n", framework.set_alias(!flags.removes, flags.forces));
            return kNothingFound;
          }};
}

Command add_demo(CLI::App& app, Flags& flags, const Framework& framework) {
  CLI::App* command = app.add_subcommand(
      "demo", "Record a built-in model twice, one run faulty, and find the fault");
  add_output(*command, flags.output);
  return {command, [&] { return run_demo(flags.output, framework); }};
}

bool is_left_to_another(const Command& command, const Framework& framework) {
  const Launch* launch = framework.launch;
  if (launch == nullptr || launch->count == 1 || command.is_for_every_worker) return false;
  if (launch->number != 0) return true;
  warn(fmt::format("workers cannot share {}: worker 0 runs it alone, on the files that it sees",
                   command.app->get_name()));
  return false;
}

int parse_and_run(const std::vector<std::string>& arguments, const Framework& framework) {
  CLI::App app("Record two runs of a model, and find where they part.", "tensorprobe");
  app.set_version_flag("-V,--version", "tensorprobe " TENSORPROBE_VERSION);
  app.footer("Exit status: 0 nothing found, 1 something found, 2 could not judge.");
  app.require_subcommand(0, 1);

  Flags flags;
  bool is_strict = false;
  constexpr size_t kJudgingCommands = 8;  // They come first.
  std::vector<Command> commands{add_compare(app, framework),
                                add_find_nan(app, flags.search, framework),
                                add_check(app, framework),
                                add_precision_compare(app),
                                add_graph(app),
                                add_trend(app),
                                add_check_config(app, framework),
                                add_compare_checkpoints(app),
                                add_repro(app, framework),
                                add_report(app, flags.report),
                                add_show(app, flags.show),
                                add_convert(app, flags),
                                add_code_mapping(app, flags),
                                add_merge(app, flags)};
  for (const Command& converter : add_series_converters(app)) commands.push_back(converter);
  for (const Command& reader : commands) {
    reader.app->add_flag("--strict-paths,--strict_paths", is_strict,
                         "Refuse symbolic links, and files that others own or can write");
  }
  const bool is_run = !arguments.empty() && arguments.front() == "run";
  const auto own_end = is_run ? std::ranges::find(arguments, "--") : arguments.end();
  commands.push_back(add_run(
      app, {own_end == arguments.end() ? own_end : own_end + 1, arguments.end()}, framework));
  commands.back().is_for_every_worker = true;
  commands.push_back(add_demo(app, flags, framework));
  commands.push_back(add_alias(app, flags, framework));
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(own_end), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCouldNotJudge;
  }
  std::optional<StrictPaths> strict;
  if (is_strict) strict.emplace();
  for (const Command& command : commands) {
    if (!command.app->parsed()) continue;
    if (is_left_to_another(command, framework)) return kNothingFound;
    const int status = command.run();
    const bool is_judging = &command < &commands[kJudgingCommands];
    return framework.is_msprobe && is_judging && status == kSomethingFound ? kNothingFound : status;
  }
  fmt::print(stderr, "{}", app.help());
  return kCouldNotJudge;
}

}  // namespace

CLI::Option* add_path(CLI::App& command, const std::string& names, Path& path,
                      const std::string& help) {
  // The parser would cut a Path at its first space.
  return command
      .add_option_function<std::string>(
          names, [&](const std::string& text) { path = text; }, help)
      ->type_name("PATH");
}

void add_report_size(CLI::App& command, double& megabytes) {
  const auto set = [&](double value) {
    if (!(value >= 0 && value <= 1e6))
      fail("--report-size must be from 0 to 1000000 megabytes, not {}", value);
    megabytes = value;
  };
  command
      .add_option_function<double>("--report-size,--report_size", set,
                                   "The most that the page may take; with 0, an answer has no page")
      ->type_name("MB")
      ->default_str(fmt::format("{}", megabytes));
}

void add_output(CLI::App& command, Path& output) {
  add_path(command, "-o,--output_path,--out_path", output, "Where to write the results")
      ->type_name("DIR")
      ->default_str(output);
}

int run_cli(const std::vector<std::string>& arguments, const Framework& framework) {
  int status = kCouldNotJudge;
  try {
    status = parse_and_run(respelled(arguments), framework);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "tensorprobe: %s\n", harmless(error.what()).c_str());
  }
  std::fflush(stdout);
  return status;
}

}  // namespace tensorprobe
