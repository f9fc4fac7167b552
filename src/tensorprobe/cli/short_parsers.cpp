// The commands with few flags.

#include <CLI/CLI.hpp>

#include "tensorprobe/base/embedded_files.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/cli/code_mapping_command.h"
#include "tensorprobe/cli/convert_command.h"
#include "tensorprobe/cli/demo_command.h"
#include "tensorprobe/cli/find_nan_command.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cli/report_command.h"
#include "tensorprobe/cli/show_command.h"
#include "tensorprobe/inspect/conversion.h"
#include "tensorprobe/report/merged_ranks.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

struct Flags {
  Path path;
  Path output = "output";
  Path config;
  std::string type;
  bool removes = false;
  bool forces = false;
};

}  // namespace

Command add_find_nan(CLI::App& app, const Framework& framework) {
  const auto request = std::make_shared<SearchRequest>();
  CLI::App* command =
      app.add_subcommand("find-nan", "Find where the first NaN or Inf of a recording was born");
  command->alias("nan_analyze")->alias("overflow_check");
  const CLI::Option* dump = add_path(*command, "DUMP", request->dump, kDumpHelp);
  const CLI::Option* input =
      add_path(*command, "-i,--input_path", request->dump,
               "In place of DUMP; also write msprobe's anomaly_analyze file");
  add_output(*command, request->output);
  add_report_size(*command, request->report_megabytes);
  return {command,
          [request, &framework, dump, input] {
            if (dump->count() + input->count() != 1) fail("find-nan needs DUMP, or -i DUMP");
            return run_find_nan(*request, input->count() > 0, framework);
          },
          true};
}

Command add_report(CLI::App& app) {
  const auto request = std::make_shared<ReportRequest>();
  CLI::App* command = app.add_subcommand("report", "Write a page that shows one recording");
  add_path(*command, "DUMP", request->dump, kDumpHelp)->required();
  add_output(*command, request->output);
  add_report_size(*command, request->report_megabytes);
  command->add_flag("--merge", request->merges_ranks, "Show all ranks as one tree");
  add_layout_flags(*command, request->layouts);
  return {command, [request] { return run_report(*request); }};
}

Command add_show(CLI::App& app) {
  const auto request = std::make_shared<ShowRequest>();
  CLI::App* command = app.add_subcommand(
      "show", "Look at a recording or a tensor file, or compare two tensor files");
  add_path(*command, "PATH", request->path,
           "A recording; a .pt, .npy, .ckpt or .safetensors file; an Ascend kernel dump")
      ->required();
  add_path(*command, "GOLDEN", request->golden, "A tensor file to hold it against");
  command->add_option("--name", request->records.name,
                      "Only records or tensors with this in their name; * is a wildcard");
  command->add_option("--module", request->records.module, "Only records in this module")
      ->type_name("PATH");
  command->add_option("--step", request->records.step, "Only this step")->type_name("N");
  command->add_option("--rank", request->records.rank, "Only this rank")->type_name("N");
  command->add_flag("--json", request->as_json,
                    "A line of JSON for each of the records' tensors and arguments");
  command
      ->add_option("--limit", request->tensors.most_listed, "How many values or mismatches to list")
      ->type_name("N")
      ->capture_default_str();
  command
      ->add_option("--atol", request->tensors.tolerances.absolute,
                   "The absolute error that is still close")
      ->capture_default_str();
  command
      ->add_option("--rtol", request->tensors.tolerances.relative,
                   "The relative error that is still close")
      ->capture_default_str();
  return {command, [request] { return run_show(*request); }};
}

Command add_convert(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command =
      app.add_subcommand("convert", "Convert a tensor file, or all in a folder")->alias("parse");
  add_path(*command, "PATH,-d,--dump_path", flags->path,
           "A .pt, .npy, .ckpt or .safetensors file, an Ascend kernel dump, or a folder")
      ->required();
  command->add_option("-t,--type", flags->type, "The type to write; npy unless -o names a file")
      ->check(CLI::IsMember(std::vector<std::string>(kFileTypes.begin(), kFileTypes.end())));
  add_output(*command, flags->output);
  return {command, [flags] { return run_convert(flags->path, flags->type, flags->output); }};
}

Command add_merge(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command =
      app.add_subcommand("merge_result", "Put chosen rows of the ranks' tables side by side");
  add_path(*command, "-i,--input_dir,--input_path", flags->path,
           "The folder of the tables, one for each rank")
      ->required();
  add_path(*command, "--config,--config-path,--config_path", flags->config,
           "-config: a YAML file with api and compare_index")
      ->required();
  add_path(*command, "-o,--output_dir,--output_path", flags->output, "Where to write the workbook");
  return {command, [flags] {
            fmt::print("Wrote {}\n",
                       harmless(merge_ranks(flags->path, flags->config, flags->output).string()));
            return kNothingFound;
          }};
}

Command add_code_mapping(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "code_mapping", "List the source lines of the kernels that MindSpore has dumped");
  command->alias("code-mapping");
  add_path(*command, "--dump_data,--dump-data", flags->path,
           "A folder of the dump, one of its .npy files, or a statistic.csv")
      ->required();
  add_path(*command, "--ir", flags->config, "The graph's IR; without it, the dump's own");
  add_path(*command, "-o,--output", flags->output, "Where to write the table")
      ->type_name("DIR")
      ->default_str(flags->output);
  return {command, [flags] { return run_code_mapping(flags->path, flags->config, flags->output); }};
}

Command add_alias(CLI::App& app, const Framework& framework) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "alias", "Answer to the name msprobe, as a package and a command, in this environment");
  CLI::Option* remove = command->add_flag("--remove", flags->removes, "Undo that");
  command->add_flag("--force", flags->forces, "Even if msprobe is installed")->excludes(remove);
  return {command, [flags, &framework] {
            fmt::print("{}\n", framework.set_alias(!flags->removes, flags->forces));
            return kNothingFound;
          }};
}

Command add_demo(CLI::App& app, const Framework& framework) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "demo", "Record a built-in model twice, one run faulty, and find the fault");
  add_output(*command, flags->output);
  return {command, [flags, &framework] { return run_demo(flags->output, framework); }};
}

Command add_schema(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command =
      app.add_subcommand("schema", "Print the JSON Schema of config.json or summary.json");
  command->add_option("NAME", flags->type, "Whose schema")
      ->check(CLI::IsMember({"config", "summary"}))
      ->required();
  return {command, [flags] {
            fmt::print("{}", embedded_text("python/tensorprobe/schemas/" + flags->type + ".json"));
            return kNothingFound;
          }};
}

}  // namespace tensorprobe
