#include "tensorprobe/cli/cli.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "tensorprobe/cli/compare_command.h"
#include "tensorprobe/cli/demo_command.h"
#include "tensorprobe/cli/find_nan_command.h"
#include "tensorprobe/cli/run_command.h"

namespace tensorprobe {
namespace {

CLI::App* add_run_command(CLI::App& app, RunRequest& request) {
  CLI::App* run = app.add_subcommand("run", "Record a PyTorch program without editing it");
  run->footer(
      "Example: tensorprobe run -o golden --step 0-2 --seed 1234 -- python train.py\n"
      "The exit status is the command's. Each option overrides its key in --config.");
  const auto add_text = [&](const std::string& flags, const std::string& key, const char* type,
                            const std::string& help) {
    const auto set = [&request, key](const std::string& text) {
      request.settings.emplace_back(key, text);
    };
    run->add_option_function<std::string>(flags, set, help)->type_name(type);
  };
  const auto add_list = [&](const std::string& flags, const std::string& key, const char* type,
                            const std::string& help) {
    const auto set = [&request, key](const std::vector<std::string>& items) {
      request.settings.emplace_back(key, Json::Array(items.begin(), items.end()));
    };
    run->add_option_function<std::vector<std::string>>(flags, set, help)
        ->type_name(type)
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  add_text("-o,--dump_path,--dump-path", "dump_path", "DIR", "Where to record");
  run->add_option_function<std::string>(
         "-c,--config", [&](const std::string& path) { request.config_file = path; },
         "A config.json")
      ->type_name("FILE");
  add_text("--task", "task", "TASK",
           "statistics (default), tensor, structure, overflow_check or nan_check");
  add_text("--level", "level", "LEVEL", "mix (default without --config), L0, L1, L2 or debug");
  add_list("--step,--steps", "step", "N,A-B", "The steps to record (default: all)");
  add_list("--rank,--ranks", "rank", "N,A-B", "The ranks to record (default: all)");
  add_text("--summary_mode,--summary-mode", "summary_mode", "MODE",
           "statistics (default), md5 or xor");
  add_list("--list", "list", "TEXT,...", "Keep only records whose name contains one of these");
  add_list("--tensor_list,--tensor-list", "tensor_list", "TEXT,...",
           "Also save the tensors of such records");
  add_list("--scope", "scope", "FIRST,LAST", "Keep only these two records and those between");
  add_list("--data_mode,--data-mode", "data_mode", "MODE,...", "forward, backward, input, output");
  add_text("--risk_level,--risk-level", "risk_level", "LEVEL", "ALL (default), FOCUS or CORE");
  add_text("--disk_budget,--disk-budget", "disk_budget", "SIZE", "The most to write, as in 10GB");
  add_text("--overflow_nums,--overflow-nums", "overflow_nums", "N",
           "How many calls that make a NaN or Inf to keep (default 1; -1: all)");
  add_text("--bench_path,--bench-path", "bench_path", "DIR",
           "Compare each call with this recording, and keep those that differ");
  add_text("--diff_nums,--diff-nums", "diff_nums", "N", "How many of those (default 1; -1: all)");
  CLI::Option* seed =
      run->add_option("--seed", request.seed, "Call seed_all(N) at the start")->type_name("N");
  run->add_flag("--rm_dropout,--rm-dropout", request.removes_dropout, "Make dropout drop nothing")
      ->needs(seed);
  run->add_flag("--deterministic", request.is_deterministic, "Allow only deterministic kernels")
      ->needs(seed);
  run->add_option("COMMAND", request.command, "After --: python, torchrun, accelerate launch, ...");
  return run;
}

void add_criteria(CLI::App& compare, Criteria& criteria) {
  CLI::Option* exact = compare.add_flag("--exact", criteria.is_exact,
                                        "Any difference is a finding; needs checksums or tensors");
  compare
      .add_option_function<std::string>(
          "--noise", [&](const std::string& path) { criteria.noise_run = path; },
          "A third run, known to be good, that shows how much noise to expect")
      ->type_name("RUN")
      ->excludes(exact);
  compare
      .add_option("--ignore", criteria.ignored,
                  "Never blame these operators, records or modules; * is a wildcard")
      ->type_name("PATTERN,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  const auto set_tolerances = [&](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(criteria.tolerances), parse_tolerance);
  };
  compare
      .add_option_function<std::vector<std::string>>(
          "--tolerance", set_tolerances,
          "The relative error that an operator may add, in place of its rounding")
      ->type_name("[PATTERN=]ERROR")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(exact);
}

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
  Criteria criteria;
  add_criteria(*compare, criteria);
  std::string dump;
  CLI::App* find_nan =
      app.add_subcommand("find-nan", "Find where the first NaN or Inf of a recording was born");
  find_nan->add_option("DUMP", dump, "A dump root, step or rank folder, or JSON file")->required();
  CLI::App* demo = app.add_subcommand(
      "demo", "Record a built-in model twice, one run faulty, and find the fault");
  for (CLI::App* command : {compare, find_nan, demo}) {
    command->add_option("-o,--output_path", output, "Where to write the results")
        ->type_name("DIR")
        ->capture_default_str();
  }
  RunRequest request;
  const CLI::App* run = add_run_command(app, request);

  // What follows "run ... --" is another program's, however it looks.
  const bool is_run = !arguments.empty() && arguments.front() == "run";
  const auto own_end = is_run ? std::ranges::find(arguments, "--") : arguments.end();
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(own_end), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCouldNotJudge;
  }
  if (compare->parsed()) return exit_status(run_compare(target, golden, output, criteria));
  if (find_nan->parsed()) return run_find_nan(dump, output);
  if (demo->parsed()) return run_demo(output, framework);
  if (run->parsed()) {
    if (own_end != arguments.end())
      request.command.insert(request.command.end(), own_end + 1, arguments.end());
    return run_recorded(std::move(request), framework);
  }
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
