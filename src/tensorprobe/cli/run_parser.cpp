#include <CLI/CLI.hpp>

#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cli/run_command.h"

namespace tensorprobe {
namespace {

CLI::App* add_flags(CLI::App& app, RunRequest& request) {
  CLI::App* run = app.add_subcommand("run", "Record a program without editing it");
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
  add_text("--task", "task",
           "{statistics,tensor,structure,overflow_check,nan_check,free_benchmark}",
           "What to keep (default: statistics)");
  add_text("--level", "level", "{mix,L0,L1,L2,debug}",
           "L0: modules; L1: calls; mix: both (default without --config)");
  add_list("--step,--steps", "step", "N,A-B", "The steps to record (default: all)");
  add_list("--rank,--ranks", "rank", "N,A-B", "The ranks to record (default: all)");
  add_text("--summary_mode,--summary-mode", "summary_mode", "{statistics,md5,xor}",
           "The last two add a checksum");
  add_list("--list", "list", "TEXT,...", "Keep only records whose name contains one of these");
  add_list("--tensor_list,--tensor-list", "tensor_list", "TEXT,...",
           "Also save the tensors of such records");
  add_list("--scope", "scope", "FIRST,LAST", "Keep only these two records and those between");
  add_list("--data_mode,--data-mode", "data_mode", "MODE,...", "forward, backward, input, output");
  add_text("--risk_level,--risk-level", "risk_level", "{ALL,FOCUS,CORE}",
           "The last two leave out the simpler calls");
  add_text("--disk_budget,--disk-budget", "disk_budget", "SIZE", "The most to write, as in 10GB");
  add_text("--overflow_nums,--overflow-nums", "overflow_nums", "N",
           "How many calls that make a NaN or Inf to keep (default 1; -1: all)");
  add_text("--bench_path,--bench-path", "bench_path", "DIR",
           "Compare each call with this recording, and keep those that differ");
  add_text("--diff_nums,--diff-nums", "diff_nums", "N", "How many of those (default 1; -1: all)");
  add_text("--pert_mode,--pert-mode", "pert_mode",
           "{improve_precision,add_noise,bit_noise,change_value,no_change,to_cpu}",
           "For free_benchmark: how to run each call again (default: the first)");
  add_text("--handler_type,--handler-type", "handler_type", "{check,fix}",
           "With fix, the job goes on with the second result");
  add_text("--fuzz_stage,--fuzz-stage", "fuzz_stage", "{forward,backward}",
           "With backward, gradients are checked too");
  CLI::Option* seed =
      run->add_option("--seed", request.seed, "Call seed_all(N) at the start")->type_name("N");
  run->add_flag("--rm_dropout,--rm-dropout", request.removes_dropout, "Make dropout drop nothing")
      ->needs(seed);
  run->add_flag("--deterministic", request.is_deterministic, "Allow only deterministic kernels")
      ->needs(seed);
  run->add_option("COMMAND", request.command, "After --: python, torchrun, accelerate launch, ...");
  return run->positionals_at_end();  // So that the program's --seed is not taken for ours.
}

}  // namespace

Command add_run(CLI::App& app, std::vector<std::string> rest, const Framework& framework) {
  const auto request = std::make_shared<RunRequest>();
  return {add_flags(app, *request), [request, rest = std::move(rest), &framework] {
            if (!request->command.empty() && !rest.empty()) request->command.emplace_back("--");
            request->command.insert(request->command.end(), rest.begin(), rest.end());
            return run_recorded(std::move(*request), framework);
          }};
}

}  // namespace tensorprobe
