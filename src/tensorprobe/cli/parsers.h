#pragma once

// Each function adds a command, with its flags.

#include <CLI/App.hpp>

#include "tensorprobe/cli/cli.h"

namespace tensorprobe {

// A subcommand, and what runs it once it has been parsed.
struct Command {
  CLI::App* app;
  std::function<int()> run;
  // Under torchrun, the others run on worker 0 alone. See crew_command.h.
  bool is_for_every_worker = false;
  // It ends with status 1 if it finds something, except under the name msprobe.
  bool is_judging = false;
};

inline constexpr const char* kDumpHelp = "A dump root, step or rank folder, or JSON file";

Command add_compare(CLI::App& app, const Framework& framework);

// msprobe's graph_visualize, which is compare, or report if there is no golden run.
Command add_graph(CLI::App& app);

Command add_check(CLI::App& app, const Framework& framework);
Command add_repro(CLI::App& app, const Framework& framework);
Command add_precision_compare(CLI::App& app);
Command add_check_config(CLI::App& app, const Framework& framework);
Command add_compare_checkpoints(CLI::App& app);

Command add_find_nan(CLI::App& app, const Framework& framework);
Command add_report(CLI::App& app);
Command add_show(CLI::App& app);
Command add_convert(CLI::App& app);
Command add_merge(CLI::App& app);
Command add_code_mapping(CLI::App& app);
Command add_alias(CLI::App& app, const Framework& framework);
Command add_demo(CLI::App& app, const Framework& framework);
Command add_schema(CLI::App& app);

Command add_trend(CLI::App& app);
std::vector<Command> add_series_converters(CLI::App& app);

// `rest` is what follows "--": another program's arguments, however they look.
Command add_run(CLI::App& app, std::vector<std::string> rest, const Framework& framework);

CLI::Option* add_path(CLI::App& command, const std::string& names, Path& path,
                      const std::string& help);
void add_output(CLI::App& command, Path& output);
void add_report_size(CLI::App& command, double& megabytes);

}  // namespace tensorprobe
