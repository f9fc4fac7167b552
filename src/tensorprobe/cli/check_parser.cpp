#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/capture/setting.h"
#include "tensorprobe/check/check_tables.h"
#include "tensorprobe/cli/check_command.h"
#include "tensorprobe/cli/parsers.h"
#include "tensorprobe/cli/repro_command.h"

namespace tensorprobe {
namespace {

struct CheckFlags {
  CheckOptions options;
  Path dump;
  Path config;
  std::string listen;
  std::vector<std::string> ranks;
  bool resumes = false;
  bool uses_all_cores = false;
};

CLI::Option* add_words(CLI::App& command, const std::string& names, std::vector<std::string>& words,
                       const std::string& type, const std::string& help) {
  return command.add_option(names, words, help)
      ->type_name(type)
      ->delimiter(',')
      ->allow_extra_args(false);
}

void add_replay_flags(CLI::App& command, CheckOptions& options) {
  add_output(command, options.output);
  add_words(command, "-d,--device", options.devices, "DEVICE,...",
            "Where to replay: cpu, cuda:1, Ascend:1, or a number (default: the accelerator, if "
            "there is one)");
  command.add_flag("--replay", options.request.replays,
                   "Judge that device, even where results were recorded");
  command.add_option("--seed", options.request.seed, "For inputs that are rebuilt from statistics")
      ->type_name("N")
      ->capture_default_str();
  command
      .add_option("--import", options.imports,
                  "A module or .py file that registers operators or references")
      ->type_name("MODULE")
      ->allow_extra_args(false);
  command.add_option("--timeout", options.time_limit, "After which a call counts as hung")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(CLI::Range(0.001, 1e8).description(""));
  command.add_flag("-j,--jit_compile", options.compiles, "Turn on torch_npu's compilation");
}

void add_online_flags(CLI::App& command, CheckFlags& flags) {
  const std::string group = "Online, in place of DUMP";
  Endpoint& endpoint = flags.options.endpoint;
  command
      .add_option("--listen", flags.listen,
                  "Take calls from running jobs; on loopback without a host")
      ->type_name("[HOST:]PORT")
      ->group(group);
  add_path(command, "--tls,--tls_path", endpoint.tls_folder,
           "Holds server.key, server.crt and ca.crt")
      ->type_name("DIR")
      ->group(group);
  add_path(command, "--watch,--nfs_path", endpoint.shared_folder,
           "Take them from this shared folder")
      ->type_name("DIR")
      ->group(group);
  add_words(command, "--ranks,--rank_list", flags.ranks, "N,A-B",
            "End only when these have come and gone")
      ->group(group);
}

void read_listen(const std::string& text, Endpoint& endpoint) {
  const size_t colon = text.rfind(':');
  const std::optional<int64_t> port = parse_index(text.substr(colon + 1));
  if (!port || *port > UINT16_MAX) fail("--listen needs PORT or HOST:PORT, not '{}'", text);
  endpoint.port = static_cast<int>(*port);
  if (colon == std::string::npos || colon == 0) return;
  endpoint.host = text.starts_with('[') ? text.substr(1, colon - 2) : text.substr(0, colon);
}

int run(CheckFlags& flags, const Framework& framework) {
  constexpr int kMostByDefault = 8;
  CheckOptions& options = flags.options;
  if (!flags.listen.empty()) read_listen(flags.listen, options.endpoint);
  options.is_online = options.endpoint.is_set();
  const Json ranks = Json::Array(flags.ranks.begin(), flags.ranks.end());
  options.ranks = Setting{"check-ops", "--ranks", ranks}.indices();
  if (!flags.config.empty()) read_check_config(flags.config, options);
  if (options.is_online == !flags.dump.empty())
    fail("check-ops needs one of DUMP, --listen and --watch");
  if (options.is_online && !options.endpoint.is_set()) {
    fail(R"({}: "is_online" needs a "port" or an "nfs_path")", flags.config.string());
  }
  // Under torchrun, every run goes on with the last.
  if (flags.resumes && framework.launch == nullptr)
    options.resumed_table = newest_result_table(options.output);
  if (!options.resumed_table.empty()) {
    if (options.is_online)
      fail("an online check cannot be resumed; started anew, it takes what waits in its folder");
    const InputFile must_exist(options.resumed_table);
  }
  if (flags.uses_all_cores && options.processes == 0) {
    options.processes = std::max(std::min(kMostByDefault, available_cores()),
                                 static_cast<int>(options.devices.size()));
  }
  return run_check(flags.dump, options, framework);
}

}  // namespace

Command add_check(CLI::App& app, const Framework& framework) {
  const auto flags = std::make_shared<CheckFlags>();
  CheckOptions& options = flags->options;
  options.worker_command = framework.worker_command;
  CLI::App* command = app.add_subcommand(
      "check-ops", "Find inaccurate operators in one recording, against float64");
  add_path(*command, "DUMP,--api_info_file", flags->dump, kDumpHelp);
  add_replay_flags(*command, options);
  command
      ->add_option("-n,--processes,--num_splits", options.processes,
                   "How many replay at once (default: one a device)")
      ->type_name("N")
      ->check(CLI::Range(1, 64).description(""));
  add_words(*command, "--only", options.only, "NAME,...",
            "Check only these operators, as in conv2d");
  add_words(*command, "--skip", options.skipped, "NAME,...", "Leave these out");
  command->add_flag("-f,--unique,--filter_api", options.skips_repeats,
                    "Leave out calls that differ from an earlier one only in their values");
  command->add_flag("--save,--save_error_data", options.saves_failures,
                    "Keep the tensors of each failing call, and a script that shows it");
  command->add_flag("--overflow", options.checks_overflow,
                    "Check only whether the device overflows where the CPU does");
  CLI::Option* resume = command->add_flag("--resume", flags->resumes,
                                          "Go on with the last check in the output folder");
  add_path(*command, "--result_csv_path", options.resumed_table,
           "-csv_path: go on with this result table")
      ->excludes(resume);
  add_path(*command, "-c,--config,--config_path", flags->config, "msprobe's config.json")
      ->type_name("FILE");
  command->add_flag("--all_cores", flags->uses_all_cores)->group("");
  add_online_flags(*command, *flags);
  return {command, [flags, &framework] { return run(*flags, framework); }, true};
}

Command add_repro(CLI::App& app, const Framework& framework) {
  struct Flags {
    ReproRequest request;
    Path config;
  };
  const auto flags = std::make_shared<Flags>();
  ReproRequest& request = flags->request;
  request.options.worker_command = framework.worker_command;
  request.options.processes = 1;
  CLI::App* command =
      app.add_subcommand("repro",
                         "Write a script that shows one call's error with its framework alone")
          ->alias("op_generate");
  add_path(*command, "DUMP", request.dump, kDumpHelp);
  command->add_option("RECORD", request.record, "As in Functional.gelu.2.forward");
  command->add_option("--step", request.step, "Default: the first that has the record")
      ->type_name("N");
  command->add_option("--rank", request.rank, "Default: the first that has the record")
      ->type_name("N");
  add_replay_flags(*command, request.options);
  add_path(*command, "-i,--config_input", flags->config, "The config.json of msprobe's op_generate")
      ->type_name("FILE");
  return {command, [flags] {
            if (flags->config.empty() == flags->request.record.empty())
              fail("repro needs DUMP and RECORD, or else -i config.json");
            if (!flags->config.empty()) read_generator_config(flags->config, flags->request);
            return run_repro(flags->request);
          }};
}

Command add_precision_compare(CLI::App& app) {
  struct Flags {
    Path target;
    Path golden;
    Path output = "output";
    int edition = 8;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "api_precision_compare", "Hold two devices' tables of check-ops to msprobe's standards");
  add_path(*command, "TARGET,--npu_csv_path", flags->target,
           "-npu: an accuracy_checking_details table")
      ->required();
  add_path(*command, "GOLDEN,--gpu_csv_path", flags->golden,
           "-gpu: that of the device to hold it against")
      ->required();
  add_output(*command, flags->output);
  command->add_option("--standards", flags->edition, "Those of this version of msprobe")
      ->check(CLI::IsMember({8, 26}))
      ->capture_default_str();
  return {command, [flags] {
            return run_precision_compare(flags->target, flags->golden,
                                         flags->edition == 8 ? Edition::k8 : Edition::k26,
                                         flags->output);
          }};
}

}  // namespace tensorprobe
