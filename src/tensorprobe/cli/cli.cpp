#include "tensorprobe/cli/cli.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "tensorprobe/cli/compare_command.h"
#include "tensorprobe/cli/demo_command.h"

namespace tensorprobe {
namespace {

int parse_and_run(const std::vector<std::string>& arguments, const Framework& framework) {
  CLI::App app("Record two runs of a model, and find where they part.", "tensorprobe");
  app.set_version_flag("--version", "tensorprobe " TENSORPROBE_VERSION);
  app.footer("Exit status: 0 nothing found, 1 something found, 2 could not judge.");
  app.require_subcommand(0, 1);

  std::string target;
  std::string golden;
  std::string output = "output";
  CLI::App* compare = app.add_subcommand("compare", "Find where two recordings part, and why");
  compare
      ->add_option("TARGET", target,
                   "The run in doubt: a dump root, step or rank folder, or JSON file")
      ->required();
  compare->add_option("GOLDEN", golden, "The run to hold it against")->required();
  CLI::App* demo = app.add_subcommand(
      "demo", "Record a built-in model twice, one run faulty, and find the fault");
  for (CLI::App* command : {compare, demo}) {
    command->add_option("-o,--output_path", output, "Where to write the results")
        ->type_name("DIR")
        ->capture_default_str();
  }

  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCouldNotJudge;
  }
  if (compare->parsed()) return exit_status(run_compare(target, golden, output));
  if (demo->parsed()) return run_demo(output, framework);
  fmt::print(stderr, "{}", app.help());
  return kCouldNotJudge;
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments, const Framework& framework) {
  int status = kCouldNotJudge;
  try {
    status = parse_and_run(arguments, framework);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "tensorprobe: %s\n", error.what());
  }
  std::fflush(stdout);
  return status;
}

}  // namespace tensorprobe
